//! Tells the operator of the unknown parameters that clients send, once for each name.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

/// Clients choose the names, so there is a bound on how many are remembered and logged.
const MAX_NAMES: usize = 256;

/// `names` are a request's `passed_over`, which are short and escaped. A tool that was left out is `tools.NAME`.
pub fn log(names: &[String]) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

    let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    for name in names {
        if logged.len() < MAX_NAMES && logged.insert(name.clone()) {
            match name.strip_prefix("tools.") {
                Some(tool) => tracing::warn!("the built-in tool {tool} is not supported, so the model is not shown it"),
                None => tracing::warn!("the parameter \"{name}\" is unknown, and is passed over"),
            }
            if logged.len() == MAX_NAMES {
                tracing::warn!("{MAX_NAMES} unknown parameters have been logged, and further ones will not be");
            }
        }
    }
}

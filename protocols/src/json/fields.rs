//! The members of a JSON object, taken one by one, with errors that name them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokmill::ErrorKind;

use crate::{Error, Result};

/// How a front end spells names of several words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// `max_tokens`
    Snake,
    /// `maxTokens`
    Camel,
}

impl Case {
    /// `name` is in snake case.
    pub(super) fn spell(self, name: &str) -> String {
        if self == Self::Snake {
            return name.into();
        }
        let mut words = name.split('_');
        let mut spelled = words.next().unwrap_or_default().to_owned();
        for word in words {
            let mut letters = word.chars();
            spelled.extend(letters.next().map(|first| first.to_ascii_uppercase()));
            spelled.extend(letters);
        }
        spelled
    }
}

/// The members of an object that have not been taken yet. One that is null counts as absent.
///
/// Its methods take a name in snake case, and look for it in the object's [`Case`].
#[derive(Debug)]
pub struct Fields {
    members: Map<String, Value>,
    case: Case,
    /// The members that were [renamed](Self::rename), each as its present name and the one that it was given by.
    renamed: Vec<(&'static str, &'static str)>,
}

impl Fields {
    /// Parses an object. Error messages call it `what`.
    pub fn parse(json: &[u8], what: &str, case: Case) -> Result<Self> {
        let value = serde_json::from_slice(json).map_err(|cause| {
            tokmill::Error::new(ErrorKind::InvalidInput, format!("{what} must be JSON: {cause}")).with_source(cause)
        })?;
        Self::new(value, what, case)
    }

    /// As [`Self::parse`], for a value that has been parsed.
    pub fn new(value: Value, what: &str, case: Case) -> Result<Self> {
        let Value::Object(mut members) = value else { return Err(Error::mistyped(what, "an object", &value)) };
        members.retain(|_, member| !member.is_null());
        Ok(Self { members, case, renamed: Vec::new() })
    }

    /// Takes a member that deserializes as a `T`. For an error message, `expected` says what that means.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str, expected: &str) -> Result<Option<T>> {
        self.convert(name, expected, |value| T::deserialize(value).ok())
    }

    /// Takes a string.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name, "a string")
    }

    /// Takes one of the strings in `choices`, and gives the value beside it.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let spellings: Vec<_> = choices.iter().map(|&(spelling, _)| spelling).collect();
        let expected = format!("one of {}", spellings.join(", "));
        self.convert(name, &expected, |value| {
            let &(_, chosen) = choices.iter().find(|(spelling, _)| value == spelling)?;
            Some(chosen)
        })
    }

    /// Whether a member is `true`. It is not taken.
    pub(crate) fn is_true(&self, name: &str) -> bool {
        self.peek(name) == Some(&Value::Bool(true))
    }

    /// Looks at a member, which is not taken.
    pub(crate) fn peek(&self, name: &str) -> Option<&Value> {
        self.members.get(&self.case.spell(name))
    }

    /// Adds or replaces a member, unless `value` is null.
    pub(crate) fn set(&mut self, name: &str, value: Value) {
        if !value.is_null() {
            self.members.insert(self.case.spell(name), value);
        }
    }

    /// Takes the member `alias`, and makes it the member `name` unless there is one. Errors still call it `alias`.
    pub(crate) fn rename(&mut self, alias: &'static str, name: &'static str) {
        if let Some(value) = self.value(alias)
            && self.peek(name).is_none()
        {
            self.set(name, value);
            self.renamed.push((name, self.given_name(alias)));
        }
    }

    pub(crate) fn given_name<'a>(&self, name: &'a str) -> &'a str {
        self.renamed.iter().find(|&&(present, _)| present == name).map_or(name, |&(_, given)| given)
    }

    /// Takes the object `name`, and adds those of its members that there are not yet.
    pub(crate) fn flatten(&mut self, name: &str) -> Result<()> {
        let Some(object) = self.value(name) else { return Ok(()) };
        for (name, value) in Self::new(object, name, self.case)?.members {
            self.members.entry(name).or_insert(value);
        }
        Ok(())
    }

    /// Takes a member of any type.
    pub(crate) fn value(&mut self, name: &str) -> Option<Value> {
        self.members.shift_remove(&self.case.spell(name))
    }

    /// As [`Self::take`], for a member that `read` understands.
    pub(crate) fn convert<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.value(name) else { return Ok(None) };
        match read(&value) {
            Some(converted) => Ok(Some(converted)),
            None => Err(Error::mistyped(&self.case.spell(self.given_name(name)), expected, &value)),
        }
    }

    /// Takes a whole number that is not negative. Its range is the same on every platform.
    pub(crate) fn count(&mut self, name: &str) -> Result<Option<usize>> {
        // A client whose settings are all floats sends 40 as 40.0.
        let is_count = |number: &f64| f64::from(*number as u32) == *number;
        self.convert(name, "a whole number from 0 to 4294967295", |value| {
            Some(value.as_f64().filter(is_count)? as usize)
        })
    }

    pub(crate) fn number(&mut self, name: &str) -> Result<Option<f32>> {
        self.take(name, "a number")
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name, "true or false")
    }

    /// The members that are left.
    pub(crate) fn rest(self) -> Map<String, Value> {
        self.members
    }

    /// Fails if a member is left.
    pub(crate) fn refuse_rest(self) -> Result<()> {
        match self.members.keys().next() {
            Some(name) => Err(Error::invalid(format!("there is no option {name}")).about(name)),
            None => Ok(()),
        }
    }
}

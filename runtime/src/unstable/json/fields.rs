//! The members of a JSON object, taken one by one, with errors that name them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result, error::error};

/// How a front end spells names of several words.
#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    /// `max_tokens`
    Snake,
    /// `maxTokens`
    Camel,
}

impl Case {
    pub(super) fn spell(self, name: &str) -> String {
        match name.split_once('_').filter(|_| self == Self::Camel) {
            Some((first, rest)) => format!("{first}{}{}", rest[..1].to_uppercase(), &self.spell(rest)[1..]),
            None => name.into(),
        }
    }
}

/// The members that have not been taken. One that is null counts as absent.
pub struct Fields {
    members: Map<String, Value>,
    case: Case,
}

impl Fields {
    /// Errors call it `what`.
    pub fn parse(json: &[u8], what: &str, case: Case) -> Result<Self> {
        let value =
            serde_json::from_slice(json).map_err(|cause| error!(InvalidInput, "{what} must be JSON: {cause}"))?;
        Self::new(value, what, case)
    }

    /// As [`Self::parse`].
    pub fn new(value: Value, what: &str, case: Case) -> Result<Self> {
        let Value::Object(mut members) = value else { return Err(mistyped(what, "an object", &value)) };
        members.retain(|_, member| !member.is_null());
        Ok(Self { members, case })
    }

    /// A member of any type.
    pub fn value(&mut self, name: &str) -> Option<Value> {
        self.members.shift_remove(&self.case.spell(name))
    }

    /// A member that must be `expected`.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str, expected: &str) -> Result<Option<T>> {
        self.convert(name, expected, |value| T::deserialize(value).ok())
    }

    /// As [`Self::take`], for a member that `read` understands.
    pub fn convert<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.value(name) else { return Ok(None) };
        read(&value).map(Some).ok_or_else(|| mistyped(&self.case.spell(name), expected, &value))
    }

    /// A whole number that is not negative.
    pub fn count(&mut self, name: &str) -> Result<Option<usize>> {
        Ok(self.take::<u32>(name, "a whole number from 0 to 4294967295")?.map(|count| count as usize))
    }

    /// `true` or `false`.
    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name, "true or false")
    }

    /// A string.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name, "a string")
    }

    /// One of the strings in `choices`.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let expected =
            format!("one of {}", choices.iter().map(|&(spelling, _)| spelling).collect::<Vec<_>>().join(", "));
        self.convert(name, &expected, |value| Some(choices.iter().find(|(spelling, _)| value == spelling)?.1))
    }

    /// The members that are left.
    pub(crate) fn rest(self) -> Map<String, Value> {
        self.members
    }

    /// Gives `built`, unless a member is left.
    pub fn finish<T>(self, built: T) -> Result<T> {
        self.members
            .keys()
            .next()
            .map_or(Ok(built), |name| Err(error!(InvalidInput, "there is no option {name}").about(name)))
    }
}

pub(crate) fn mistyped(name: &str, expected: &str, value: &Value) -> Error {
    error!(InvalidInput, "{name} must be {expected}, not {:.100}", value.to_string()).about(name)
}

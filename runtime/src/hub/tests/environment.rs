//! Settings from environment variables.

use super::*;

fn settings(variables: &[(&str, &str)], home: &Path) -> HubSettings {
    let lookup = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
    HubSettings::from_variables(lookup, Some(home.into())).unwrap()
}

#[test]
fn the_most_specific_cache_variable_wins() {
    let home = tempfile::tempdir().unwrap();
    let variables = [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c"), ("HF_HOME", "")];
    for (skipped, cache) in ["a", "b/hub", "c/huggingface/hub", ".cache/huggingface/hub"].iter().enumerate() {
        assert_eq!(settings(&variables[skipped..], home.path()).cache, home.path().join(cache));
    }
    assert_fails(HubSettings::from_variables(|_| None, None).map(|settings| settings.cache), ErrorKind::Io, "HF_HOME");
}

#[test]
fn the_token_variable_wins_over_the_token_file() {
    let home = tempfile::tempdir().unwrap();
    let token = |variables| settings(variables, home.path()).token;
    assert_eq!(token(&[]), None);
    write(&home.path().join(".cache/huggingface/token"), "stored\n");
    write(&home.path().join("other"), "other");
    assert_eq!(token(&[("HF_TOKEN", "")]).unwrap(), "stored");
    assert_eq!(token(&[("HF_TOKEN_PATH", "~/other")]).unwrap(), "other");
    assert_eq!(token(&[("HF_TOKEN", "given")]).unwrap(), "given");
}

#[test]
fn the_other_variables_are_read() {
    let home = tempfile::tempdir().unwrap();
    let with = |name, value| settings(&[(name, value)], home.path());
    assert_eq!(with("HF_ENDPOINT", "").endpoint, "https://huggingface.co");
    assert_eq!(with("HF_ENDPOINT", "https://mirror.test/hub/").endpoint, "https://mirror.test/hub");
    assert!(with("HF_HUB_OFFLINE", "1").offline && with("HF_HUB_OFFLINE", "True").offline);
    assert!(!with("HF_HUB_OFFLINE", "0").offline);
    assert!(!with("HF_HUB_DISABLE_SYMLINKS", "1").symlinks);
    assert_eq!(with("SSL_CERT_FILE", "ca.pem").certificate_file.unwrap(), Path::new("ca.pem"));
    assert_eq!(with("SSL_CERT_DIR", "certificates").certificate_folders, [Path::new("certificates")]);
}

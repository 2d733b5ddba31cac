//! Retries, refusals, redirects, paging, TLS and proxies.

use std::{error::Error as _, time::Instant};

use super::*;
use crate::hub::url;

#[test]
fn a_busy_hub_is_retried_with_growing_pauses() {
    let mut fixture = Fixture::new(&[GGUF]);
    fixture.settings.first_backoff = Duration::from_millis(20);
    fixture.hub.tamper(|_, response| response.status = 503);
    let start = Instant::now();
    assert_fails(fixture.fetch(), ErrorKind::Download, "HTTP 503");
    assert!(start.elapsed() >= Duration::from_millis(20 + 40 + 80 + 160));
    assert_eq!(fixture.hub.requests().len(), 5);
}

#[test]
fn every_kind_of_request_is_retried() {
    let fixture = Fixture::new(&[GGUF]);
    // Each request fails twice, and then gets its true response.
    let mut statuses = [Some(429), Some(502), None].into_iter().cycle();
    fixture.hub.tamper(move |_, response| {
        if let Some(status) = statuses.next().flatten() {
            response.status = status;
        }
    });
    fixture.assert_fetches_gguf();
}

#[test]
fn retry_after_is_obeyed() {
    let fixture = Fixture::new(&[GGUF]);
    fixture.hub.tamper_with_downloads(1, |response| *response = Response::new(429, "").with("retry-after", "1"));
    let start = Instant::now();
    fixture.assert_fetches_gguf();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_rate_limit_is_waited_out_unless_that_takes_too_long() {
    let limited = |header: &'static str| {
        move |response: &mut Response| *response = Response::new(429, "").with("ratelimit", header)
    };
    let fixture = Fixture::new(&[GGUF]);
    fixture.hub.tamper_with_downloads(1, limited(r#""api";r=7;t=9000, "resolvers"; r=0; t=9999"#));
    assert_fails(fixture.fetch(), ErrorKind::Download, "try again in 10000 s");
    assert_eq!(fixture.hub.download_offsets().len(), 1);

    fixture.hub.tamper_with_downloads(1, limited(r#""resolvers";r=0;t=0"#));
    let start = Instant::now();
    fixture.assert_fetches_gguf();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_cancelled_load_does_not_wait_out_a_rate_limit() {
    let mut fixture = Fixture::new(&[GGUF]);
    let cancel = crate::Cancel::new();
    fixture.settings.cancels.push(cancel.clone());
    fixture.hub.tamper_with_downloads(1, move |response| {
        *response = Response::new(429, "").with("retry-after", "20");
        cancel.cancel();
    });
    assert_fails(fixture.fetch(), ErrorKind::Cancelled, "cancelled");
    assert_eq!(fixture.hub.download_offsets().len(), 1);
}

#[test]
fn a_public_repository_is_fetched_without_a_rejected_token() {
    for only_downloads in [false, true] {
        let mut fixture = Fixture::new(&SHARDED);
        fixture.settings.token = Some("expired".into());
        let is_rejected =
            move |request: &Request| request.authorization.is_some() && (request.is_download() || !only_downloads);
        fixture.hub.tamper(move |request, response| {
            if is_rejected(request) {
                *response = Response::new(401, "");
            }
        });
        assert_eq!(names_in(&fixture.fetch().unwrap()), SHARDED);
        assert_eq!(fixture.hub.requests().iter().filter(|request| is_rejected(request)).count(), 1);
    }
}

#[test]
fn a_private_repository_blames_a_rejected_token() {
    let mut fixture = Fixture::new(&[GGUF]);
    fixture.settings.token = Some("expired".into());
    fixture.hub.tamper(|_, response| response.status = 401);
    assert_fails(fixture.fetch(), ErrorKind::NotFound, "check that your token");
}

#[test]
fn a_misspelt_name_says_what_to_check() {
    for status in [401, 403, 404] {
        let fixture = Fixture::new(&[]);
        fixture.hub.tamper(move |_, response| response.status = status);
        assert_fails(fixture.fetch(), ErrorKind::NotFound, "check the spelling or, if it is private, set HF_TOKEN");
        assert_eq!(fixture.hub.requests().len(), 1);
    }
}

#[test]
fn a_gated_model_says_where_to_ask() {
    let mut fixture = Fixture::new(&[GGUF]);
    let advice = format!("ask for access at {}/{REPO} and set HF_TOKEN", fixture.hub.url);
    fixture.hub.tamper(|_, response| response.replace(&mock::hash(GGUF, &content(GGUF)), &"*".repeat(64)));
    assert_fails(fixture.fetch(), ErrorKind::Download, &advice);
    fixture.hub.tamper_with_downloads(usize::MAX, |response| response.status = 403);
    assert_fails(fixture.fetch(), ErrorKind::Download, &advice);
    fixture.settings.token = Some("mock".into());
    assert_fails(fixture.fetch(), ErrorKind::Download, "check that your token");
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let mut fixture = Fixture::new(&[GGUF]);
    let storage = Hub::start(&[GGUF]);
    fixture.settings.token = Some("mock".into());
    let path = format!("/{REPO}/resolve/{}/{GGUF}", storage.commit());
    let elsewhere = format!("{}{path}", storage.url);
    fixture.hub.tamper(move |request, response| match request.path.as_str() {
        "/moved" => *response = Response::new(302, "").with("location", &elsewhere),
        _ if request.is_download() => *response = Response::new(307, "").with("location", "/moved"),
        _ => {}
    });
    storage.tamper_with_downloads(1, |response| response.cut = Some(100));
    fixture.assert_fetches_gguf();
    assert!(fixture.hub.requests().iter().all(|request| request.authorization.as_deref() == Some("Bearer mock")));
    assert!(storage.requests().iter().all(|request| request.authorization.is_none()));
    assert_eq!(storage.download_offsets(), [0, 100]);
}

#[test]
fn a_failure_keeps_its_cause_as_its_source() {
    let fixture = Fixture::new(&[GGUF]);
    fixture.hub.tamper(|_, response| *response = Response::new(200, "<html>"));
    assert!(fixture.fetch().unwrap_err().source().unwrap().is::<serde_json::Error>());

    fixture.hub.tamper_with_downloads(usize::MAX, |response| response.cut = Some(0));
    assert!(fixture.fetch().unwrap_err().source().unwrap().is::<std::io::Error>());

    let untrusted = Fixture::with_hub(Hub::start_with_tls(&[GGUF]));
    assert!(untrusted.fetch().unwrap_err().source().unwrap().is::<ureq::Error>());
}

#[test]
fn a_redirect_loop_ends() {
    let fixture = Fixture::new(&[]);
    fixture.hub.tamper(|_, response| *response = Response::new(302, "").with("location", "/again"));
    assert_fails(fixture.fetch(), ErrorKind::Download, "redirected more than");
}

#[test]
fn references_resolve_against_their_base() {
    let base = "https://hub.test/a/b/c?x=/y";
    for (reference, expected) in [
        ("http://cdn.test/d", "http://cdn.test/d"),
        ("//cdn.test/d", "https://cdn.test/d"),
        ("/d?u=http://e", "https://hub.test/d?u=http://e"),
        ("?page=2", "https://hub.test/a/b/c?page=2"),
        ("./d", "https://hub.test/a/b/d"),
        ("../d", "https://hub.test/a/d"),
    ] {
        assert_eq!(url::resolve(base, reference), expected);
    }
    for other in ["http://hub.test/", "https://hub.test.cdn.test/", "https://hub.test@cdn.test/", "https://hub.test:1"]
    {
        assert!(!url::same_origin(base, other), "{other}");
    }
}

#[test]
fn a_listing_is_read_to_its_last_page() {
    let fixture = Fixture::new(&[GGUF]);
    let url = fixture.hub.url.clone();
    fixture.hub.tamper(move |Request { path, .. }, response| {
        if path.ends_with("recursive=true") {
            *response = Response::new(200, "[]").with("link", format!("<{url}{path}&cursor=2>; rel=\"next\""));
        }
    });
    fixture.assert_fetches_gguf();
}

#[test]
fn a_push_during_the_listing_does_not_mix_revisions() {
    let fixture = Fixture::new(&[GGUF]);
    let mut stale = Some(Response::new(200, format!(r#"{{"sha": "{}"}}"#, fixture.hub.commit())));
    fixture.hub.push(GGUF, "new");
    fixture.hub.tamper(move |_, response| {
        if let Some(stale) = stale.take() {
            *response = stale;
        }
    });
    assert_eq!(fs::read(fixture.fetch().unwrap()).unwrap(), b"new");
}

#[test]
fn tls_needs_a_trusted_certificate() {
    let mut fixture = Fixture::with_hub(Hub::start_with_tls(&[GGUF]));
    assert_fails(fixture.fetch(), ErrorKind::Download, "SSL_CERT_FILE");

    let certificate = fixture.home.path().join("certificates/mock.pem");
    write(&certificate, mock::CERTIFICATE);
    fixture.settings.certificate_folders = vec![certificate.parent().unwrap().into()];
    fixture.assert_fetches_gguf();

    fs::remove_dir_all(&fixture.settings.cache).unwrap();
    fixture.settings.certificate_file = Some(certificate);
    fixture.settings.certificate_folders.clear();
    let plain = Hub::start(&[]).url;
    fixture.hub.tamper_with_downloads(1, move |response| *response = Response::new(302, "").with("location", &plain));
    assert_fails(fixture.fetch(), ErrorKind::Download, "not HTTPS");
    fixture.assert_fetches_gguf();
}

#[test]
fn requests_go_through_the_proxy() {
    let mut fixture = Fixture::new(&[]);
    let proxy = Hub::start(&[GGUF]);
    fixture.settings.proxy = Some(ureq::Proxy::new(&proxy.url).unwrap());
    fixture.assert_fetches_gguf();
    assert!(fixture.hub.requests().is_empty());
}

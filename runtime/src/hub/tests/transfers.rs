//! Downloads that are cut, damaged, shared or out of room.

use std::{io, sync::mpsc, thread};

use super::*;
use crate::{
    Wait,
    hub::{download::PartialFile, listing::FileEntry, peek_with, retry::Failure},
    source::Location,
};

#[test]
fn cut_transfers_resume_for_as_long_as_they_advance() {
    let fixture = Fixture::new(&[GGUF]);
    fixture.hub.tamper_with_downloads(7, |response| response.cut = Some(100));
    fixture.assert_fetches_gguf();
    assert_eq!(fixture.hub.download_offsets(), [0, 100, 200, 300, 400, 500, 600, 700]);
}

#[test]
fn a_later_run_resumes_what_an_earlier_one_left() {
    let fixture = Fixture::new(&[GGUF]);
    fixture.hub.tamper(|request, response| {
        // Only the first attempt advances, so the run gives up.
        if request.is_download() {
            response.cut = Some(if request.offset == 0 { 100 } else { 0 });
        }
    });
    assert_fails(fixture.fetch(), ErrorKind::Download, "broke off");
    assert_fails(fixture.fetch_offline(REPO), ErrorKind::NotFound, "HF_HUB_OFFLINE");
    assert!(!fixture.blob(GGUF).exists());

    fixture.hub.tamper(|_, _| {});
    fixture.assert_fetches_gguf();
    assert_eq!(fixture.hub.download_offsets().last(), Some(&100));
}

#[test]
fn a_server_that_cannot_resume_starts_again() {
    for (status, downloads) in [(200, 1), (206, 2), (416, 2)] {
        let fixture = Fixture::new(&[GGUF]);
        write(&fixture.blob(GGUF).with_extension("incomplete"), &content(GGUF)[..100]);
        fixture.hub.tamper_with_downloads(1, move |response| *response = Response::new(status, content(GGUF)));
        fixture.assert_fetches_gguf();
        assert_eq!(fixture.hub.download_offsets().len(), downloads);
    }
}

#[test]
fn a_damaged_leftover_is_replaced() {
    for leftover in [b"junk".to_vec(), [content(GGUF), b"junk".to_vec()].concat()] {
        let fixture = Fixture::new(&[GGUF]);
        write(&fixture.blob(GGUF).with_extension("incomplete"), leftover);
        fixture.assert_fetches_gguf();
    }
}

#[test]
fn a_corrupt_download_is_never_kept() {
    for file in ["config.json", "model.safetensors"] {
        let fixture = Fixture::new(&["config.json", "model.safetensors"]);
        fixture.hub.tamper(move |request, response| {
            if request.path.ends_with(file) {
                response.body[0] ^= 1;
            }
        });
        assert_fails(fixture.fetch(), ErrorKind::Download, &format!("{file}: the download does not match"));
        assert!(!fixture.blob(file).exists());
        assert!(!fixture.blob(file).with_extension("incomplete").exists());
    }
}

#[test]
fn a_stalled_transfer_times_out_and_resumes() {
    let mut fixture = Fixture::new(&[GGUF]);
    fixture.settings.stall_timeout = Duration::from_millis(500);
    fixture.hub.tamper_with_downloads(1, |response| {
        response.cut = Some(100);
        response.stall = true;
    });
    fixture.assert_fetches_gguf();
    assert!(fixture.hub.download_offsets().contains(&100));
}

/// File locks belong to the open file, so two threads contend exactly as two processes do.
#[test]
fn two_fetches_share_one_download() {
    let fixture = Fixture::new(&[GGUF]);
    let (waiting, second_is_waiting) = mpsc::channel();
    let settings = &fixture.settings;
    let first_report = std::sync::Once::new();
    thread::scope(|scope| {
        let second = RefCell::new(None);
        // The first report comes with the lock held, and before any byte is asked for.
        let hold_until_contended = |_, _| {
            first_report.call_once(|| {
                let waiting = waiting.clone();
                let fetch = move || {
                    fetch_with(settings, REPO, FetchScope::Model, ACCEPT, &|_, _| {
                        waiting.send(()).unwrap();
                        Ok(())
                    })
                };
                second.replace(Some(scope.spawn(fetch)));
                second_is_waiting.recv_timeout(Duration::from_secs(60)).unwrap();
            });
            Ok(())
        };
        let first = fetch_with(settings, REPO, FetchScope::Model, ACCEPT, &hold_until_contended).unwrap();
        assert_eq!(second.take().unwrap().join().unwrap().unwrap(), first);
    });
    fixture.assert_fetches_gguf();
    assert_eq!(fixture.hub.download_offsets(), [0]);
}

#[test]
fn a_full_disk_is_named_and_not_retried() {
    struct FullDisk;
    impl io::Read for FullDisk {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Ok(0)
        }
    }
    impl io::Seek for FullDisk {
        fn seek(&mut self, _: io::SeekFrom) -> io::Result<u64> {
            Ok(0)
        }
    }
    impl io::Write for FullDisk {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let entry = FileEntry { size: 4, ..FileEntry::default() };
    let mut partial = PartialFile::resume(FullDisk, Path::new("blob"), &entry).unwrap();
    let outcome = partial.receive(&b"data"[..], &|_| Ok(()));
    let Err(Failure::Permanent(error)) = outcome else { panic!("the failure should be permanent") };
    assert_fails(Err(error), ErrorKind::Io, "the disk is full at blob");
}

#[test]
fn headers_are_read_in_place_and_nothing_is_stored() {
    let fixture = Fixture::new(&[GGUF]);
    let Location { folder, file } = peek_with(&fixture.settings, REPO, FetchScope::Model).unwrap();
    let source = folder.open(&file.unwrap()).wait().unwrap().unwrap();
    let mut bytes = [0; 50];
    source.read(7000, &mut bytes).wait().unwrap();
    assert_eq!(bytes, content(GGUF)[7000..7050]);
    assert_eq!(source.size(), content(GGUF).len() as u64);
    assert_eq!(fixture.hub.download_offsets(), [7000]);
    assert!(!fixture.folder().exists());
}

#[test]
fn a_header_is_read_through_cuts_and_from_a_server_that_ignores_ranges() {
    let tampers: [fn(&mut Response); 2] = [
        |response| response.cut = Some(response.body.len().min(3000)),
        |response| *response = Response::new(200, content(GGUF)),
    ];
    for tamper in tampers {
        let fixture = Fixture::new(&[GGUF]);
        fixture.hub.tamper_with_downloads(usize::MAX, tamper);
        let Location { folder, .. } = peek_with(&fixture.settings, REPO, FetchScope::Model).unwrap();
        let source = folder.open(GGUF).wait().unwrap().unwrap();
        for range in [0..10, 5..40_000, 90_000..90_100] {
            let mut bytes = vec![0; range.len()];
            source.read(range.start as u64, &mut bytes).wait().unwrap();
            assert!(bytes == content(GGUF)[range]);
        }
    }
}

#[test]
fn even_the_first_request_has_a_range() {
    let fixture = Fixture::new(&[GGUF]);
    fixture.hub.tamper(|request, response| {
        if request.is_download() && !request.has_range {
            response.status = 400;
        }
    });
    fixture.assert_fetches_gguf();
}

#[test]
fn a_cancelled_download_resumes() {
    let fixture = Fixture::new(&[GGUF]);
    let cancel = |done, _| if done > 0 { Err(crate::Error::new(ErrorKind::Cancelled, "")) } else { Ok(()) };
    let error = fetch_with(&fixture.settings, REPO, FetchScope::Model, ACCEPT, &cancel).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    fixture.assert_fetches_gguf();
    assert!(matches!(fixture.hub.download_offsets()[..], [0, (1..)]));
}

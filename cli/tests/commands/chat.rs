//! What can be entered in `chat`.

use std::path::Path;

use super::*;

const CHAT: [&str; 6] = ["chat", "qwen3/hf", "--backend", "cpu", "--max-tokens", "4"];

fn chat(entries: &str) -> String {
    text(&CHAT, entries.as_bytes())
}

/// The contents of the saved messages that have this role.
fn saved(path: &Path, role: &str) -> Vec<String> {
    let file: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let of_role = file["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role);
    of_role.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_entry_may_have_several_lines_and_only_commands_are_kept_from_the_model() {
    let cases = [
        ("\u{feff}fog", "fog"),
        ("\"\"\"\r\n  fog\r\n\r\n/exit\r\n\"\"\"", "  fog\n\n/exit"),
        ("\"\"\"def f():\n    \"\"\"Doc.\"\"\"\n    a \\\nb\"\"\"", "def f():\n    \"\"\"Doc.\"\"\"\n    a \\\nb"),
        ("\"\"\"/clear\"\"\"", "/clear"),
        ("\"\"\"Doc\"\"\" is what?", "\"\"\"Doc\"\"\" is what?"),
        ("C:\\", "C:\\"),
        ("/hlep me", "/hlep me"),
        ("/etc/hosts is what?", "/etc/hosts is what?"),
        ("/help\n/no_think fog", "/no_think fog"),
        ("/think fog", "/think fog"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let entries = cases.map(|(entry, _)| entry).join("\n");
    let output = call(&CHAT, format!("{entries}\n/save {}\n", file.display()).as_bytes());
    assert_eq!(saved(&file, "user"), cases.map(|(_, message)| message));
    assert!(said(&output).contains("/hlep is no command") && said(&output).contains("/load FILE"), "{output:?}");
    // The input ends before the quotes do.
    assert_eq!(chat("\"\"\"fog\nreef\n"), chat("\"\"\"fog\nreef\"\"\"\n"));
}

#[test]
fn the_system_message_can_be_set_shown_and_removed() {
    let given = text(&[&CHAT[..], &["--system", "Ring\nthe bell."]].concat(), b"fog\n");
    assert_ne!(given, chat("fog\n"));
    assert_eq!(chat("/system \"\"\"Ring\nthe bell.\"\"\"\n/clear\nfog\n"), given);
    assert_eq!(chat("/system Ring.\n/system \"\"\"\"\"\"\nfog\n"), chat("fog\n"));

    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let entries = format!("/system Ring.\nfog\n/system Keep watch.\n/system\n/save {}\n", file.display());
    assert!(said(&call(&CHAT, entries.as_bytes())).contains("\nKeep watch.\n"));
    assert_eq!([saved(&file, "system"), saved(&file, "user")], [["Keep watch."], ["fog"]]);
}

#[test]
fn a_saved_conversation_goes_on_as_if_it_had_not_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("our talk.json");
    let file = path.display();
    let first = chat(&format!("/system Ring.\n/save {file}\nfog\n/save '{file}'\n"));
    let second = chat(&format!("/system Keep watch.\n/load {file}\nreef\n"));
    assert_eq!(first + &second, chat("/system Ring.\nfog\nreef\n"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let answer = ["run", "qwen3/hf", "--backend=cpu", "--max-tokens=1", "--messages", path.to_str().unwrap()];
    assert!(call(&answer, b"").status.success());
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(r#""version": 1"#, r#""version": 2"#)).unwrap();
    assert!(said(&call(&answer, b"")).contains("version 2"));
}

#[test]
fn a_saved_conversation_keeps_its_images_and_its_open_calls() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let save = format!("/save {}\n", file.display());
    let load = format!("/load {}\n", file.display());
    let seeing = ["chat", "../vision/qwen35/model.gguf", "--backend=cpu", "--temperature=0", "--max-tokens=4"];
    let whole = text(&seeing, format!("/image ../vision/qwen35/0.png\nfog\n{save}reef\n").as_bytes());
    assert!(whole.ends_with(&text(&seeing, format!("{load}reef\n").as_bytes())));
    assert!(said(&call(&CHAT, load.as_bytes())).contains("has images"));

    let calling = ["chat", "qwen3/hf", "--backend=cpu", "--tools", r#"[{"name": "time"}]"#, "--tool-choice=time"];
    text(&calling, format!("hi\n{save}").as_bytes());
    text(&calling, format!("{load}noon\n{save}").as_bytes());
    assert_eq!(saved(&file, "tool"), ["noon"]);
}

#[test]
fn a_file_that_is_no_conversation_is_neither_loaded_nor_replaced() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&file, "my notes").unwrap();
    for command in ["save", "load"] {
        let output = call(&CHAT, format!("/system Ring.\n/{command} {}\nfog\n", file.display()).as_bytes());
        assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
        assert!(said(&output).contains(&format!("cannot {command} {}", file.display())), "{output:?}");
    }
    assert_eq!(fs::read(&file).unwrap(), b"my notes");
}

/// Types each of `entries` at a prompt on a terminal. The last one must end the chat.
#[cfg(unix)]
fn type_on_terminal(history: &Path, entries: &[&str]) {
    use std::{os::fd::FromRawFd, ptr::null_mut};

    /// The editor switches bracketed paste on when it is ready for keys.
    const READY: &[u8] = b"\x1b[?2004h";
    let mut ends = [0; 2];
    let [ours, theirs] = &mut ends;
    // SAFETY: it writes the two descriptors, and takes null for the rest.
    assert_eq!(unsafe { libc::openpty(ours, theirs, null_mut(), null_mut(), null_mut()) }, 0);
    // SAFETY: they have just been opened, and nothing else owns them.
    let [mut keyboard, terminal] = ends.map(|descriptor| unsafe { fs::File::from_raw_fd(descriptor) });
    let mut chat = command(&CHAT);
    chat.env("TOKMILL_HISTORY", history).env("TERM", "xterm");
    let mut child = chat.stdin(terminal.try_clone().unwrap()).stdout(terminal).stderr(Stdio::null()).spawn().unwrap();
    drop(chat);
    for keys in entries {
        let mut screen = Vec::new();
        while !screen.ends_with(READY) {
            let mut byte = [0];
            keyboard.read_exact(&mut byte).unwrap();
            screen.extend(byte);
        }
        keyboard.write_all(keys.as_bytes()).unwrap();
    }
    // On macOS a program cannot end until its terminal has been read.
    std::thread::spawn(move || std::io::copy(&mut keyboard, &mut std::io::sink()));
    assert!(child.wait().unwrap().success());
}

#[cfg(unix)]
#[test]
fn typed_entries_come_back_in_a_later_chat_and_piped_ones_do_not() {
    use std::os::unix::fs::PermissionsExt;

    const ALT_ENTER: &str = "\x1b\r";
    const UP: &str = "\x1b[A";
    const CTRL_C: &str = "\x03";
    const CTRL_D: &str = "\x04";
    let folder = tempfile::tempdir().unwrap();
    let history = folder.path().join("new folder/history");
    type_on_terminal(&history, &["/load absent\r", &format!("fog{ALT_ENTER}reef\r"), " secret\r", CTRL_D]);
    assert_eq!(fs::metadata(&history).unwrap().permissions().mode() & 0o077, 0);

    let script = folder.path().join("script");
    fs::write(&script, "piped\n").unwrap();
    command(&CHAT).env("TOKMILL_HISTORY", &history).stdin(fs::File::open(script).unwrap()).output().unwrap();

    let file = folder.path().join("talk.json");
    let save = format!("/save {}\r", file.display());
    let pasted = "\x1b[200~lamp\r/exit\x1b[201~\r";
    type_on_terminal(
        &history,
        &["\"\"\"dropped\r", CTRL_C, &format!("{UP}\r"), pasted, "/hlep\r", "a\\\r", "b\r", &save, "/bye\r"],
    );
    assert_eq!(saved(&file, "user"), ["fog\nreef", "lamp\n/exit", "a\nb"]);
}

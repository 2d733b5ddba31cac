//! Keeps GPU drivers from printing what is no concern of a program that draws nothing.

use std::env;

/// Users choose a GPU with these, and Mesa's device selection layer carries the choice out.
const DEVICE_CHOICES: [&str; 2] = ["MESA_VK_DEVICE_SELECT", "DRI_PRIME"];

/// Drivers take such settings only from the environment, which a library must leave alone. The user's own values stay.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn quieten() {
    // Without it, Mesa warns of every driver on the machine that Khronos has not certified, used or not.
    let mut settings = vec![("MESA_VK_IGNORE_CONFORMANCE_WARNING", "true")];
    if DEVICE_CHOICES.iter().all(|name| env::var_os(name).is_none()) {
        // The layer asks Wayland and X which GPU has the display, and they complain over SSH and in containers.
        settings.push(("NODEVICE_SELECT", "1"));
    }
    for (name, value) in settings {
        if env::var_os(name).is_none() {
            // SAFETY: by the caller's promise, nothing reads the environment meanwhile.
            unsafe { env::set_var(name, value) };
        }
    }
}

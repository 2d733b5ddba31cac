//! The `strftime_now` function, in UTC and English.

use web_time::{SystemTime, UNIX_EPOCH};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// From the weekday of 1 January 1970.
const WEEKDAYS: [&str; 7] = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"];

pub fn strftime_now(format: &str) -> String {
    strftime(format, SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}

fn strftime(format: &str, seconds: u64) -> String {
    let (days, hour) = (seconds / 86_400, seconds / 3600 % 24);
    let (year, month, day) = date(days);
    let (month_name, weekday) = (MONTHS[month as usize - 1], WEEKDAYS[(days % 7) as usize]);
    let (mut text, mut rest) = (String::new(), format.chars().peekable());
    while let Some(character) = rest.next() {
        if character != '%' {
            text.push(character);
            continue;
        }
        let width = if rest.next_if_eq(&'-').is_some() { 0 } else { 2 };
        let number = |number: u64| format!("{number:0width$}");
        text += &match rest.next() {
            Some('Y') => year.to_string(),
            Some('y') => number(year % 100),
            Some('m') => number(month),
            Some('B') => month_name.into(),
            Some('b') => month_name[..3].into(),
            Some('d') => number(day),
            Some('e') => format!("{day:width$}"),
            Some('A') => weekday.into(),
            Some('a') => weekday[..3].into(),
            Some('H') => number(hour),
            Some('I') => number((hour + 11) % 12 + 1),
            Some('p') => if hour < 12 { "AM" } else { "PM" }.into(),
            Some('M') => number(seconds / 60 % 60),
            Some('S') => number(seconds % 60),
            Some('F') => strftime("%Y-%m-%d", seconds),
            Some('T') => strftime("%H:%M:%S", seconds),
            // Python's clock has no time zone here.
            Some('Z' | 'z') => String::new(),
            Some('%') | None => "%".into(),
            Some(other) => format!("%{other}"),
        };
    }
    text
}

/// The year, month and day that lie `days` after 1 January 1970.
fn date(mut days: u64) -> (u64, u64, u64) {
    let (mut year, mut month) = (1970_u64, 1);
    loop {
        let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let length = match month {
            2 => 28 + u64::from(is_leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        let Some(later) = days.checked_sub(length) else { return (year, month, days + 1) };
        (year, month, days) = (year + month / 12, month % 12 + 1, later);
    }
}

#[cfg(test)]
mod tests {
    use super::strftime;

    #[test]
    fn dates_are_written_as_in_c() {
        assert_eq!(strftime("%d %b %Y, %-d|%e|%I %p 100%% %Q", 0), "01 Jan 1970, 1| 1|12 AM 100% %Q");
        assert_eq!(strftime("%A, %B %d, %y %T", 1_709_212_029), "Thursday, February 29, 24 13:07:09");
        assert_eq!(strftime("%a %F", 4_107_542_400), "Mon 2100-03-01");
    }
}

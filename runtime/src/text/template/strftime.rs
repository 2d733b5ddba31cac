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
/// The list starts with the weekday of 1 January 1970.
const WEEKDAYS: [&str; 7] = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"];
/// The length of a short name such as `Jan` or `Thu`.
const ABBREVIATION: usize = 3;

const SECONDS_PER_MINUTE: u64 = 60;
const SECONDS_PER_HOUR: u64 = 60 * SECONDS_PER_MINUTE;
const SECONDS_PER_DAY: u64 = 24 * SECONDS_PER_HOUR;

pub fn strftime_now(format: &str) -> String {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    strftime(format, since_epoch.as_secs())
}

fn strftime(format: &str, unix_seconds: u64) -> String {
    DateTime::from_unix(unix_seconds).format(format)
}

struct DateTime {
    year: u64,
    /// The month and the day count from 1.
    month: u64,
    day: u64,
    weekday: &'static str,
    hour: u64,
    minute: u64,
    second: u64,
}

impl DateTime {
    fn from_unix(seconds: u64) -> Self {
        let days = seconds / SECONDS_PER_DAY;
        let mut year = 1970;
        let mut month = 1;
        let mut days_left = days;
        while days_left >= days_in_month(year, month) {
            days_left -= days_in_month(year, month);
            if month == 12 {
                year += 1;
                month = 1;
            } else {
                month += 1;
            }
        }
        Self {
            year,
            month,
            day: days_left + 1,
            weekday: WEEKDAYS[(days % WEEKDAYS.len() as u64) as usize],
            hour: seconds % SECONDS_PER_DAY / SECONDS_PER_HOUR,
            minute: seconds % SECONDS_PER_HOUR / SECONDS_PER_MINUTE,
            second: seconds % SECONDS_PER_MINUTE,
        }
    }

    fn format(&self, format: &str) -> String {
        let mut text = String::new();
        let mut rest = format.chars().peekable();
        while let Some(character) = rest.next() {
            if character != '%' {
                text.push(character);
                continue;
            }
            // `%-d` is `%d` without its padding.
            let is_padded = rest.next_if_eq(&'-').is_none();
            let code = rest.next().unwrap_or('%');
            text += &self.field(code, is_padded);
        }
        text
    }

    /// The text for the conversion that `code` names. An unknown conversion stays as it was written.
    fn field(&self, code: char, is_padded: bool) -> String {
        let width = if is_padded { 2 } else { 0 };
        let with_zeros = |number: u64| format!("{number:0width$}");
        let month_name = MONTHS[self.month as usize - 1];
        match code {
            'Y' => self.year.to_string(),
            'y' => with_zeros(self.year % 100),
            'm' => with_zeros(self.month),
            'B' => month_name.into(),
            'b' => month_name[..ABBREVIATION].into(),
            'd' => with_zeros(self.day),
            'e' => format!("{:width$}", self.day),
            'A' => self.weekday.into(),
            'a' => self.weekday[..ABBREVIATION].into(),
            'H' => with_zeros(self.hour),
            'I' if self.hour.is_multiple_of(12) => with_zeros(12),
            'I' => with_zeros(self.hour % 12),
            'p' if self.hour < 12 => "AM".into(),
            'p' => "PM".into(),
            'M' => with_zeros(self.minute),
            'S' => with_zeros(self.second),
            'F' => self.format("%Y-%m-%d"),
            'T' => self.format("%H:%M:%S"),
            // transformers formats a time that has no zone, for which Python writes nothing.
            'Z' | 'z' => String::new(),
            '%' => "%".into(),
            other => format!("%{other}"),
        }
    }
}

fn days_in_month(year: u64, month: u64) -> u64 {
    let is_leap_year = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 if is_leap_year => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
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

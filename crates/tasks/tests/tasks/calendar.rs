//! Patterns, zones and daylight saving.

use keelwork::Timestamp;
use keelwork_tasks::When;

/// The next instants after `from`, as month, day and time in UTC.
fn instants(pattern: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
    let (when, from) = (When::cron(pattern, zone).unwrap(), Timestamp::try_from(from.to_owned()).unwrap());
    let all = std::iter::successors(Some(from), |at| when.next_after(*at).unwrap());
    all.skip(1).take(count).map(|at| at.to_string()[5..16].to_owned()).collect()
}

// In 2024 New York's clocks went from 02:00 to 03:00 on 10 March (07:00 UTC), and from 02:00 back to 01:00 on
// 3 November (06:00 UTC).
const ZONE: &str = "America/New_York";

#[test]
fn fixed_time_that_the_clocks_skip_is_due_at_the_end_of_the_gap() {
    let expected = ["03-09T07:30", "03-10T07:00", "03-11T06:30"];
    assert_eq!(instants("30 2 * * *", ZONE, "2024-03-09T00:00:00Z", 3), expected);
    assert_eq!(instants("15,45 2 * * *", ZONE, "2024-03-10T00:00:00Z", 2), ["03-10T07:00", "03-11T06:15"]);
}

#[test]
fn fixed_time_that_the_clocks_repeat_is_due_the_first_time_only() {
    assert_eq!(instants("30 1 * * *", ZONE, "2024-11-03T00:00:00Z", 2), ["11-03T05:30", "11-04T06:30"]);
    assert_eq!(instants("30 1,13 * * *", ZONE, "2024-11-03T00:00:00Z", 2), ["11-03T05:30", "11-03T18:30"]);
    // A schedule is advanced from the present, which may lie in the second pass.
    assert_eq!(instants("30 1 * * *", ZONE, "2024-11-03T06:10:00Z", 1), ["11-04T06:30"]);
}

#[test]
fn interval_keeps_its_pace_through_both_changes() {
    assert_eq!(
        instants("*/30 * * * *", ZONE, "2024-03-10T06:00:00Z", 3),
        ["03-10T06:30", "03-10T07:00", "03-10T07:30"]
    );
    let expected = ["11-03T05:30", "11-03T06:00", "11-03T06:30", "11-03T07:00"];
    assert_eq!(instants("*/30 * * * *", ZONE, "2024-11-03T05:00:00.250Z", 4), expected);
}

#[test]
fn days_of_the_month_and_of_the_week_are_alternatives() {
    assert_eq!(
        instants("0 0 13 * FRI", "utc", "2024-08-08T00:00:00Z", 3),
        ["08-09T00:00", "08-13T00:00", "08-16T00:00"]
    );
    assert_eq!(instants("@weekly", "Asia/Kolkata", "2024-08-08T00:00:00Z", 1), ["08-10T18:30"]);
}

#[test]
fn text_is_read_or_refused_with_its_cause() {
    let once = When::parse_once("2031-05-17T09:00:00+02:00").unwrap();
    assert_eq!(once.to_string(), "once at 2031-05-17T07:00:00Z");
    assert_eq!(When::cron(" 0  9 * * * ", "europe/oslo").unwrap().to_string(), "0 9 * * * (Europe/Oslo)");
    for (read, cause) in [
        (When::cron("* * * * * *", "UTC"), "five fields"),
        (When::cron("61 * * * *", "UTC"), "not a cron pattern"),
        (When::cron("*/0 * * * *", "UTC"), "not a cron pattern"),
        (When::cron("", "UTC"), "not a cron pattern"),
        (When::cron("0 9 * * é", "UTC"), "ASCII"),
        (When::cron("@daily", "Mars/Olympus"), "no time zone"),
        (When::parse_once("2031-05-17T09:00:00"), "offset"),
    ] {
        let error = read.unwrap_err();
        assert!(error.code() == "input.invalid_schedule" && error.message().contains(cause), "{error}");
    }
}

//! A trace reads the same however it was saved, or is refused with the line and the cause.

use headcount_simulator::{Layout, Trace};

fn jobs(bytes: impl AsRef<[u8]>) -> Vec<(f64, f64)> {
    let trace = Trace::read(bytes.as_ref());
    let trace = trace.unwrap_or_else(|error| panic!("{}: {error}", String::from_utf8_lossy(bytes.as_ref())));
    trace.jobs().iter().map(|job| (job.arrival_s, job.duration_s)).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_jobs() {
    let clean = "arrival_s,duration_s\n3600,1234.5\n0,2\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(jobs(utf16), [(3600.0, 1234.5), (0.0, 2.0)]);
    for text in [
        clean,
        "\u{feff}arrival_s,duration_s\r\n3600,1234.5\r\n0,2",
        "arrival_s,duration_s\r3600,1234.5\r0,2\r",
        "Jobs in May,,\n\n\"Duration (s)\", Arrival ,note\n\"1,234.5\", 3600,\"a\nb\"\n,,\n# so\n2,0\n",
        "sep=;\narrival_s;duration_s\n3.600;1.234,5\n0;2\n",
        "arrival_s\tduration_s\n3 600\t1234,50\n0\t2\n",
        "arrival,duration_ms\n1:00:00,1234500\n0:00:00,2000\n",
        "arrival,duration\n1h,20m 34.5s\n0s,2000 ms\n",
        "timestamp,duration\n2027-01-31T12:00:00+01:00,0:20:34.5\n2027-01-31 10:00:00 UTC,2\n",
        "arrival,duration\n1/31/2027 1:00 PM,1234.5\n1/31/27 12:00:00 PM,2\n",
        "arrival;duration\n31/01/2027 13:00;1234,5\n31.01.2027 12:00:00;2\n",
        "arrival,duration\n31-Jan-2027 13:00,1234.5\n\"Jan 31, 2027 12:00 PM\",2\n",
        "arrival,duration\n1800003600,1234.5\n1800000000000,2\n",
    ] {
        assert_eq!(jobs(text), [(3600.0, 1234.5), (0.0, 2.0)], "{text}");
    }
}

#[test]
fn clock_times_start_the_trace_at_the_earliest() {
    let trace = Trace::read("arrival,duration\n13/02/2027 10:00,1\n01/02/2027 10:00,1".as_bytes()).unwrap();
    assert_eq!(trace.start().to_string(), "2027-02-01T10:00:00Z");
}

#[test]
fn a_bad_or_ambiguous_row_is_refused_by_its_line() {
    for (rows, line, cause) in [
        ("1,2\n\n3,soon", 4, "the duration \"soon\""),
        ("1,2\r\n\r\n3,-1", 4, "the duration \"-1\""),
        ("1,NaN", 2, "the duration"),
        ("1,1e300", 2, "400 days"),
        ("1", 2, "the duration \"\""),
        ("-1,2", 2, "the arrival \"-1\""),
        ("1,2\nTotal,2", 3, "the arrival \"Total\""),
        ("1,2,5", 2, "more cells"),
        ("1,2\n2027-01-01 10:00,2", 3, "mixes"),
        ("1,2\n99999999,2", 3, "longer than 400 days"),
        ("01/02/2027 10:00,2", 2, "day or the month"),
        ("1,2\n2,\"1,234\"", 3, "decimal or for thousands"),
    ] {
        let error = Trace::read(format!("arrival_s,duration_s\n{rows}").as_bytes()).unwrap_err();
        assert!(error.line == Some(line) && error.problem.contains(cause), "{rows:?}: {error}");
    }
}

#[test]
fn a_file_that_is_no_trace_is_refused_without_reading_it_all() {
    assert!(Trace::read(std::io::repeat(b'x')).unwrap_err().problem.contains("no row names"));
    assert!(Trace::read("arrival_s,duration_s\n".as_bytes()).unwrap_err().problem.contains("no jobs"));
}

#[test]
fn a_spreadsheets_day_numbers_are_not_taken_for_seconds() {
    assert!(Trace::read("timestamp,duration\n46391.5,1".as_bytes()).unwrap_err().problem.contains("day numbers"));
    assert_eq!(jobs("arrival_s,duration\n46391.5,1"), [(46391.5, 1.0)]);
}

#[test]
fn durations_are_read_as_exports_write_them() {
    for (column, cell, seconds) in [
        ("Duration (µs)", "1500000", 1.5),
        ("Duration [μs]", "1500000", 1.5),
        ("DURATION (ΜS)", "1500000", 1.5),
        ("durationNanos", "1500000000", 1.5),
        ("Runtime in hours", "1.5", 5400.0),
        ("duration", "0 days 00:01:30.500000", 90.5),
        ("duration", "00:00:41.500", 41.5),
        ("duration", "1 day 02:00:00", 93_600.0),
        ("duration", "\"2 days, 0:00:01\"", 172_801.0),
        ("duration", "3 days", 259_200.0),
        ("duration", "+01 02:00:00.000000", 93_600.0),
        ("duration", "1.02:00:00", 93_600.0),
        ("duration", "@ 1 min 30.5 secs", 90.5),
        ("duration", "0 years 0 mons 0 days 0 hours 1 mins 30.5 secs", 90.5),
        ("duration", "P0DT0H1M30.5S", 90.5),
        ("duration", "1m30.5s", 90.5),
        ("duration", "1.250s", 1.25),
    ] {
        assert_eq!(jobs(format!("arrival_s,{column}\n0,{cell}")), [(0.0, seconds)], "{column}: {cell}");
    }
    assert_eq!(jobs("@timestamp,@duration\n2027-01-31 14:05:00.123,1500"), [(0.0, 1.5)]);
}

#[test]
fn a_start_and_an_end_give_the_duration() {
    let rows = "2027-01-31 10:00:00+00,2027-01-31 10:05:00+00,2027-01-31 10:06:30.5+00\n\
                2027-01-31 10:01:00+00,2027-01-31 10:07:00+00,2027-01-31 10:07:02+00";
    assert_eq!(jobs(format!("created_at,started_at,finished_at\n{rows}")), [(0.0, 90.5), (60.0, 2.0)]);
    let trace = Trace::read(format!("other,Start Time,End Time\n{rows}").as_bytes()).unwrap();
    assert_eq!((trace.jobs()[1].arrival_s, trace.jobs()[1].duration_s), (120.0, 2.0));
    assert!(trace.notes()[0].contains("arrive at their \"Start Time\""));
}

#[test]
fn a_stray_quote_loses_no_row() {
    for rows in [
        "a,1,2,\"open\nb,3,4,x\n",
        "a,1,2,\"open\nb,3,4,\"x\"\n",
        "a,1,2,\"open\r\nb,3,4,shut\"\r\n",
        "\"open,1,2,x\n\"b\",3,4,x\n",
    ] {
        let error = Trace::read(format!("id,arrival_s,duration_s,note\nz,0,1,\n{rows}").as_bytes()).unwrap_err();
        assert!(error.line == Some(3) && error.problem.contains("quote"), "{rows:?}: {error}");
    }
    assert_eq!(
        jobs("id,arrival_s,duration_s,note\n\"two\nlines\",1,2,\"a, b, c\nd, e, f\"\nb,3,4,5\" nail"),
        [(1.0, 2.0), (3.0, 4.0)]
    );
}

#[test]
fn what_a_header_leaves_open_is_asked_for() {
    for (text, sayings) in [
        ("Report\nid,when,took\n1,2,3", &["\"id\", \"when\", \"took\"", "--arrival-column", "--duration-column"][..]),
        ("created_at;finished_at\n1;2", &["\"created_at\", \"finished_at\"", "--start-column"]),
        ("arrival_s,Duration (分)\n1,2", &["no row names a duration"]),
        ("arrival_s,@duration\n1,2", &["line 2", "\"@duration\"", "--duration-unit"]),
        ("start,end\n1,2\n3,NULL", &["line 3", "column \"end\"", "unfinished", "--skip-unfinished"]),
        ("start,end\n5,2", &["before the start"]),
        ("arrival_s,duration\n1,1:30", &["\"1:30\" in column \"duration\" cannot be read"]),
        ("arrival_s,duration\n1,-1 days +23:59:59", &["cannot be read"]),
    ] {
        let error = Trace::read(text.as_bytes()).unwrap_err().to_string();
        assert!(sayings.iter().all(|saying| error.contains(saying)), "{text:?}: {error}");
    }
    let layout = Layout { duration: Some("elapsed_ms".to_owned()), ..Layout::default() };
    let read = |text: &str| Trace::read_with(text.as_bytes(), &layout);
    assert_eq!(read("arrival,duration,Elapsed (ms)\n0,9,1500").unwrap().jobs()[0].duration_s, 1.5);
    assert!(read("arrival,duration\n0,9").unwrap_err().problem.contains("a column \"elapsed_ms\""));
}

use crate::estimate::overdue::Overdue;

#[test]
fn starts_are_inferred_from_how_the_count_swings() {
    for (case, rises, expected) in [
        ("a fall is that many starts", &[-4][..], 4.0),
        ("a rise alone shows none", &[40], 0.0),
        ("long jobs pile up slowly", &[2, 3], 0.0),
        ("one in and one out", &[1, -1], 1.0),
        ("a turn shows heavy traffic", &[10, -10], 10.0 + 270.0),
        ("a still count between changes nothing", &[10, 0, -10], 10.0 + 270.0),
        ("so do two large rises", &[10, 20], 270.0),
    ] {
        let mut overdue = Overdue::default();
        let starts: Vec<f64> = rises.iter().map(|&rise| overdue.starts_from_swings(rise)).collect();
        assert_eq!(starts.last(), Some(&expected), "{case}");
    }
}

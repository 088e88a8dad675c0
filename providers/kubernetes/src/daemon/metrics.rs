//! Gauges from a daemon's Prometheus page.

/// The value of each series of a metric, with the text of its labels.
pub fn samples<'a>(page: &'a str, metric: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    page.lines().filter_map(move |line| {
        let (labels, value) = line.strip_prefix(metric)?.rsplit_once(' ')?;
        (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_series_of_the_metric_itself_are_read() {
        let page = "# TYPE size gauge\nsize 2.5e+03\nsize_max 9\nsize{kind=\"a b\"} 1\n";
        assert_eq!(super::samples(page, "size").collect::<Vec<_>>(), [("", 2500.0), ("{kind=\"a b\"}", 1.0)]);
    }
}

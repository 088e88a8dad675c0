//! A Tera template meets the limits however it runs away, and the meter changes nothing else.

use kprov_lang::Value;

use crate::functions::tera;
use crate::{assert_says, value};

#[test]
fn a_template_that_runs_away_is_refused_at_its_line() {
    let often = |body: &str| format!("{{% for i in range(end=100000) %}}{body}{{% endfor %}}");
    let growing =
        |next: &str| format!("{{% set_global x = [v] %}}{}", often(&format!("{{% set_global x = {next} %}}")));
    let calls =
        "{% component f(n) %}{% if n > 0 %}{{ <f n={n - 1} /> }}{{ <f n={n - 1} /> }}{% endif %}{% endcomponent %}";
    for (template, limit) in [
        (growing("x ~ x"), "bytes"),
        (growing("[x, x]"), "bytes"),
        (often("{% set a = 'x' ~ v %}"), "bytes"),
        (often("{% if ('x' ~ v | default(value=1)) and true %}{% endif %}"), "bytes"),
        (format!("{{% set w = [v, v] %}}{}", often("{% set a = w[1:] %}")), "bytes"),
        (often("{% set a = 2 | pluralize(plural=v) %}"), "bytes"),
        (format!("{{% set r = range(end=100000) %}}{}", often("{% if 0 not in r %}{% endif %}")), "turns"),
        (often("{{ ' ' in v }}"), "turns"),
        (growing("[...x, ...x]"), "bytes"),
        (growing(r#"{"a": x, "b": x}"#), "bytes"),
        (growing("x | str | json"), "bytes"),
        (format!("{{% set_global x = 1 %}}{}", often("{% set_global x = [x] %}")), "128 levels of nesting"),
        (format!("{{% set x %}}{}{{% endset %}}", often("{{ v }}")), "bytes"),
        (format!("{{% filter upper %}}{}{{% endfilter %}}", often(&"text".repeat(9999))), "bytes"),
        (format!("{{% set r = range(end=100000) %}}{}", often("{% for j in r %}{% break %}{% endfor %}")), "turns"),
        ("{{ [v for i in range(end=100000)] }}".into(), "bytes"),
        (r#"{{ v | replace(from=" ", to=v) }}"#.into(), "bytes"),
        ("{{ range(end=100000) | join(sep=v) }}".into(), "bytes"),
        (r#"{{ v | replace(from=" ", to="\n") | indent(width=1000, blank=true) }}"#.into(), "bytes"),
        (r#"{{ (v ~ v) | split(pat="") }}"#.into(), "elements"),
        ("{{ range(end=1000000000) }}".into(), "elements"),
        (calls.replace("{% if", &format!("{}{{% if", "text".repeat(9999))) + "{{ <f n={19} /> | length }}", "bytes"),
        (format!("{{% if v %}}{}{{% endif %}}", "{% elif v %}".repeat(2000)), "`elif`"),
    ] {
        let error = tera(&format!("\n{template}"), " ".repeat(900_000).into()).unwrap_err();
        assert_eq!(error.code, Some("limit"), "{template:.200}: {error}");
        assert_says(&error, "a.html.tera:2: ");
        assert_says(&error, limit);
    }
    let error = tera("{% component f() %}{{ <f /> }}{% endcomponent %}{{ <f /> }}{{ v }}", Value::null()).unwrap_err();
    assert_says(&error, "20 components");
}

#[test]
fn the_meter_changes_no_output() {
    let given = r#"{ list = [3, 1, 3], map = { a = "x", in = ["y"] }, text = "a b" }"#;
    for template in [
        "a \n{%- for x in v.list -%} \n {{- x -}} , {%- else %}none{% endfor -%} \n b",
        "{% for k, x in v.map if v.text else {} %}{{ k ~ '=' ~ x }}{% endfor %}",
        "{% set x | upper -%} a {# {{ #} {{- v.text -}} {% raw %}{{ ~ [ {% endraw %} {%- endset %}[{{x}}]",
        "{% filter replace(from='~', to=\"%}\") %}{% if v.list %}~{% elif v %}b{% else %}c{% endif %}{% endfilter %}",
        "{{[x * 2 for x in v.list if x in [1, 2]]}}{{ [x for x in range(end=2)][-1] }}{{ -[1, 2][0] }}",
        "{{ [...v.list, 4, ...[5]][1:] }}{{ {...v.map, 'b': [1]} | keys | sort }}{{ v?.none?[0] or v.map['in'][0] }}",
        "{{ v.list | unique | join(sep='}}') ~ 1 + 1 if false else v.list | unique | reverse }}{{ [1, 1.0, '1'] | unique }}",
        "{% component c(a, b=[1]) %} <{{ a }}{{ b }}{{ body }}> {%- endcomponent %}{% <c a={[v.text]}> %} in {% </c> %}",
        "{% component c(a) %}{{ a }}{% endcomponent %}{{ <c {...{'a': 1} } /> ~ <c a={ {'k': v.text} } /> }}",
        "{% block b %}{% for x in v.text %}{{ loop.index }}{% if x == ' ' %}{% break %}{% endif %}{% endfor %}{% endblock %}",
        "{{ 'a' ~ v.list[0] ~ 1.5 if 3 in v.list and 'z' not in v.text ~ 'y' else 1 }}{{ 'a' ~ v.text | upper -}} ",
        "{{ -v.list[1:][0] }}{{ [v.map][:1] }}{{ v.list[::2] | length }}{% for x in v.list[1:] %}{{ x ~ -1 }}{% endfor %}",
        "{{ 'y' in v.map.in }}{{ [x ~ x for x in v.list[1:] if x in v.list] }}{{ {'k': 'a' ~ v.text[1:], 'l': 1} }}",
        "{{ v?.none?[1:] | default(value='d' ~ 1) }}{{ 1 ~ 2 is string }}{% set a = 'x' ~ (v.absent or 2) %}{{ a }}",
        "{{ v.text | indent(width=2, first=true) | split(pat=' ') }}{{ not [] and v.absent is undefined }}é{{ `é` ~ 1.5 }}",
    ] {
        let mut context = ::tera::Context::new();
        context.insert("v", &value(given).to_json());
        let mut plain = ::tera::Tera::new();
        plain.add_raw_template("plain", template).unwrap();
        let expected = plain.render("plain", &context).unwrap();
        assert_eq!(tera(template, value(given)).unwrap(), expected.into(), "{template}");
    }
    let error = tera("{% set x %}\n{{ v.absent }}{% endset %}", value("{}")).unwrap_err();
    assert_says(&error, "a.html.tera:2: Field `absent` is not defined");
}

#[test]
fn a_loop_takes_a_map_in_the_order_of_its_keys() {
    let map = value("{ h = 1, g = 1, f = 1, e = 1, d = 1, c = 1, b = 1, a = 1 }");
    assert_eq!(tera("{% for key, _ in v %}{{ key }}{% endfor %}", map).unwrap(), "abcdefgh".into());
}

use kprov_lang::Type;

use crate::prelude::*;
use crate::{Attribute, Nesting, Role};

/// A zone.
#[derive(Schema)]
#[schema(resource = "test_zone", role = Gate { rank: 1 })]
struct Zone {
    /// Its name.
    name: String,
}

#[derive(Choice, Clone, Copy, Debug, PartialEq)]
#[choice(case = "SCREAMING_SNAKE_CASE")]
enum RecordType {
    A,
    Srv,
}

#[derive(Schema)]
struct Waiting {
    /// How long.
    #[schema(default = "5m")]
    timeout: Duration,
}

#[derive(Schema)]
struct Disk {
    /// Its size.
    #[schema(range = 1..=64)]
    size: Option<u32>,
    /// Its labels.
    #[schema(optional)]
    labels: BTreeMap<String, String>,
    /// Its ID.
    id: Computed<String>,
}

/// One value
/// of a set.
#[derive(Schema)]
#[schema(resource = "test_record")]
struct Record {
    /// Its zone.
    #[schema(lives_in)]
    zone: Ref<Zone>,
    /// Its type.
    #[schema(rename = "type", force_new)]
    kind: RecordType,
    /// Seconds.
    #[schema(default = 300, sensitive_if = is_secret)]
    ttl: u16,
    /// Facts.
    #[schema(optional)]
    needs: Vec<Fact>,
    /// Disks.
    #[schema(blocks = 0..)]
    disk: Vec<Disk>,
    /// A root.
    #[schema(optional)]
    root: Computed<Block<Disk>>,
    #[schema(flatten)]
    waiting: Waiting,
    /// Its whole name.
    #[schema(derived_from(zone, Waiting::TIMEOUT))]
    fqdn: Computed<Marked<String>>,
}

fn is_secret(record: Partial<Record>) -> bool {
    record.known(Record::KIND) == Some(RecordType::Srv)
}

fn planned() -> Value {
    let disk = Value::object([("size", 2.into()), ("labels", Value::null()), ("id", Value::unknown(Type::String))]);
    Value::object([
        ("zone", Value::from("z").sensitive()),
        ("type", "SRV".into()),
        ("ttl", 60.into()),
        ("needs", Value::tuple(["file /a b on cp1".into(), Value::null()])),
        ("disk", Value::tuple([disk])),
        ("root", Value::unknown(Type::Dynamic)),
        ("timeout", "90s".into()),
        ("fqdn", Value::unknown(Type::String)),
    ])
}

#[test]
fn a_struct_is_its_schema() {
    let schema = Record::schema();
    let attr = |name| schema.attribute(name).unwrap();
    assert_eq!((&*schema.name, &*schema.doc), ("test_record", "One value of a set."));
    assert_eq!(Zone::schema().role, Role::Gate { rank: 1 });
    assert!(attr("zone").required && attr("zone").container && attr("zone").refers_to == Some("test_zone"));
    assert_eq!(attr("type").choices, ["A".into(), "SRV".into()]);
    assert!(!attr("ttl").required && attr("ttl").default == Some(300.into()));
    assert!(attr("ttl").sensitive_if.unwrap()(&planned()));
    assert!(attr("root").computed && attr("root").configurable);
    assert_eq!(attr("root").as_block().map(|it| (it.nesting, it.min, it.max)), Some((Nesting::List, 0, 1)));
    assert!(!attr("fqdn").configurable && attr("fqdn").derived_from == ["zone", "timeout"]);
}

#[test]
fn what_a_provider_leaves_alone_keeps_its_spelling_and_marks() {
    let planned = planned();
    let mut record = Record::read(&planned).unwrap();
    let need = &record.needs[0];
    assert_eq!((record.waiting.timeout.as_secs(), need.name(), need.scope()), (90, "/a b", "cp1"));
    record.disk[0].id.set("d1");
    record.waiting.timeout = Text::parse("1m30s").unwrap();
    let made = record.write(&planned);
    assert!(made.attr("zone").marks().sensitive && made.attr("fqdn").is_unknown());
    assert_eq!((made.attr("timeout"), made.attr("needs")), (planned.attr("timeout"), planned.attr("needs")));
    let disk = Value::object([("size", 2.into()), ("labels", Value::null()), ("id", "d1".into())]);
    assert_eq!(made.attr("disk").items(), [disk]);
}

#[test]
fn an_element_keeps_its_spelling_and_marks_when_others_change() {
    let kept = Value::from("90s").sensitive();
    let list = Attribute::encode(&vec![Duration::from_secs(90)], &Value::tuple(["1m".into(), kept.clone()]));
    let map = BTreeMap::from([("a".to_owned(), Duration::from_secs(90))]);
    let map = Attribute::encode(&map, &Value::object([("a", kept.clone()), ("b", "1m".into())]));
    assert!([&list.items()[0], map.attr("a")].iter().all(|now| **now == kept && now.marks().sensitive));
    assert!(Vec::<Marked<String>>::decode(&Value::tuple(["a".into()]).sensitive(), "").unwrap()[0].sensitive);
    assert!(Record::read(&planned().with("fqdn", "a").sensitive()).unwrap().fqdn.get().unwrap().sensitive);
}

#[test]
fn nothing_that_is_missing_reads_as_empty() {
    let error = |name, value| Record::read(&planned().with(name, value)).err().unwrap().message.clone();
    assert_eq!(error("zone", Value::null()), "`zone` must be a string, but it is null");
    assert_eq!(error("ttl", Value::unknown(Type::Number)), "`ttl` must be a number, but it is unknown");
    assert_eq!(Record::read(&planned().with("ttl", Value::null())).unwrap().ttl, 300);
    let planned = planned();
    let record = Partial::<Record>::of(&planned);
    assert_eq!((record.known(Record::FQDN), record.known(Waiting::TIMEOUT)), (None, Some(Duration::from_secs(90))));
}

#[test]
fn types_and_ranges_validate_arguments() {
    let refusal = |name, value: Value| {
        let (at, error) = Record::validate(&planned().with(name, value)).unwrap_err();
        assert_eq!(at, name);
        error.message.clone()
    };
    assert_eq!(refusal("ttl", (-1).into()), "`ttl` must be a whole number from 0 to 65535, not -1");
    assert!(refusal("disk", Value::tuple([Value::object([("size", 65.into())])])).contains("from 1 to 64"));
    for text in ["", "5", "-1s", "soon", "721h", "99999999999999999999h"] {
        assert!(refusal("timeout", text.into()).contains("is not a duration"));
    }
    for (text, millis) in [("250ms", 250), ("0s", 0), ("5m", 300_000), ("1h30m", 5_400_000), ("1.5s", 1500)] {
        assert_eq!(<Duration as Text>::parse(text).unwrap(), Duration::from_millis(millis), "{text}");
    }
    Record::validate(&planned().with("ttl", Value::unknown(Type::Number))).unwrap();
}

struct Dns;

impl Resource<Record> for Dns {
    fn plan(&self, draft: &mut Draft<Record>) -> Result<(), Diagnostic> {
        let zone = draft.related(Record::ZONE).and_then(|zone| zone.text(Zone::NAME));
        draft.foresee(Record::FQDN, zone);
        for fact in draft.require(Record::NEEDS)? {
            draft.needs(Need::any(fact));
        }
        Ok(())
    }

    async fn create(&self, ctx: &Context, mut record: Record) -> Result<Record> {
        record.fqdn.set(Marked { value: ctx.object(&record.zone)?.name, sensitive: false });
        Ok(record)
    }
}

#[test]
fn a_provider_offers_types_by_name() {
    assert_eq!(&*offers!(Arc::new(Dns); Record).resources[0].0, "test_record");
}

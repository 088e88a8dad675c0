//! Values to and from JSON, and strict conversion.

use kprov_lang::{Type, Value};

use crate::value;

#[test]
fn json_text_keeps_every_digit() {
    let numbers = value(r#"{"a\n" = [1 / 3, 1e400, -123456789012345678901234567890, 1e-30]}"#);
    assert_eq!(Value::from_json_str(&numbers.to_json_string()).unwrap(), numbers);
}

#[test]
fn a_strict_conversion_refuses_an_undeclared_attribute() {
    let (given, ty) =
        (value(r#"{"a b" = [{adress = 1}]}"#), Type::of("map(list(object({address = optional(string)})))"));
    assert!(given.convert(&ty).is_ok());
    let error = given.convert_strictly(&ty).unwrap_err();
    assert_eq!(error.located(), r#"at ["a b"][0]: there is no attribute `adress`; did you mean `address`?"#);
}

#[test]
fn converting_a_value_that_conforms_copies_nothing() {
    let ty = Type::of("object({a = optional(list(object({b = optional(number, 1)}))), c = map(any)})");
    let once = value("{a = [{}], c = {d = 1}}").convert(&ty).unwrap();
    assert!(std::ptr::eq(once.entries(), once.convert_strictly(&ty).unwrap().entries()));
}

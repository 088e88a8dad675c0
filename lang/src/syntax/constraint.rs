//! Expressions read as type constraints.

use std::sync::Arc;

use super::tree::{Form, Tree};
use crate::{Diagnostic, Expr, ObjectType, Type, parse_expression};

const TYPES: [&str; 9] = ["any", "bool", "number", "string", "list", "set", "map", "tuple", "object"];

impl Type {
    /// Reads a constraint as users write it: `object({ port = optional(number, 22) })`.
    ///
    /// # Panics
    /// If `text` is not a type. It is meant for schemas, whose text is fixed.
    pub fn of(text: &'static str) -> Type {
        let read = parse_expression("schema", text).and_then(|expr| expr.as_type());
        read.unwrap_or_else(|error| panic!("{text:?} is not a type: {error}"))
    }
}

impl Expr {
    /// Reads this expression as a type constraint.
    pub fn as_type(&self) -> Result<Type, Diagnostic> {
        match bare_name(&self.0.tree) {
            Some("list") => Ok(Type::list(Type::Dynamic)),
            Some("map") => Ok(Type::map(Type::Dynamic)),
            _ => self.constraint(&self.0.tree),
        }
    }

    fn constraint(&self, tree: &Tree) -> Result<Type, Diagnostic> {
        let error = |message: &str| Diagnostic::error(message).at(&tree.span);
        let (name, arguments) = match (&tree.form, bare_name(tree)) {
            (Form::Call { name, arguments, expand_last: false, .. }, _) => (&**name, Some(&arguments[..])),
            (_, Some(name)) => (name, None),
            _ => return Err(error("expected a type, such as string or list(number)").help("types take no quotes")),
        };
        let inside = arguments.and_then(|arguments| arguments.first()).map(|first| &first.form);
        match (name, arguments, inside) {
            ("any", None, _) => Ok(Type::Dynamic),
            ("bool", None, _) => Ok(Type::Bool),
            ("number", None, _) => Ok(Type::Number),
            ("string", None, _) => Ok(Type::String),
            ("list", Some([element]), _) => self.constraint(element).map(Type::list),
            ("set", Some([element]), _) => self.constraint(element).map(Type::set),
            ("map", Some([element]), _) => self.constraint(element).map(Type::map),
            ("tuple", Some([_]), Some(Form::Tuple(items))) => {
                items.iter().map(|item| self.constraint(item)).collect::<Result<_, _>>().map(Type::Tuple)
            }
            ("object", Some([_]), Some(Form::Object(pairs))) => self.object_constraint(pairs),
            ("list" | "set" | "map", ..) => {
                Err(error(&format!("`{name}` takes one element type, as in {name}(string)")))
            }
            ("tuple", ..) => Err(error("`tuple` takes a list of types, as in tuple([string, number])")),
            ("object", ..) => Err(error("`object` takes its attributes, as in object({ name = string })")),
            ("optional", ..) => {
                Err(error("`optional` is only for an attribute of an object, and takes a type and perhaps a default"))
            }
            _ if TYPES.contains(&name) => Err(error(&format!("`{name}` takes no arguments"))),
            _ => Err(error(&format!("there is no type `{name}`")).suggesting(name, TYPES)),
        }
    }

    fn object_constraint(&self, pairs: &[(Tree, Tree)]) -> Result<Type, Diagnostic> {
        let mut object = ObjectType::default();
        for (key, value) in pairs {
            let Form::Keyword(attribute) = &key.form else {
                return Err(Diagnostic::error("an attribute in a type must be a bare name").at(&key.span));
            };
            let ty = match &value.form {
                Form::Call { name, arguments, .. } if &**name == "optional" && matches!(arguments.len(), 1 | 2) => {
                    let ty = self.constraint(&arguments[0])?;
                    let default = arguments.get(1).map(|default| {
                        self.part(default).constant()?.convert(&ty).map_err(|error| {
                            Diagnostic::error(format!("this default doesn't suit its type: {}", error.located()))
                                .at(&default.span)
                        })
                    });
                    let default = default.transpose()?.filter(|default| !default.is_null());
                    object.optional.insert(attribute.clone(), default);
                    ty
                }
                _ => self.constraint(value)?,
            };
            if object.attributes.insert(attribute.clone(), ty).is_some() {
                return Err(Diagnostic::error(format!("the attribute `{attribute}` is declared twice")).at(&key.span));
            }
        }
        Ok(Type::Object(Arc::new(object)))
    }
}

fn bare_name(tree: &Tree) -> Option<&str> {
    let Form::Reference { names, .. } = &tree.form else { return None };
    (names.len() == 1).then(|| &*names[0])
}

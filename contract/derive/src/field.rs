//! One field of a struct that derives a schema. Its code names the contract as `c`.

use darling::FromField;
use darling::util::{Flag, PathList};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Attribute, Expr, ExprLit, ExprRange, GenericArgument, Ident, Lit, Meta, Path, PathArguments, Type};

#[derive(FromField)]
#[darling(attributes(schema), forward_attrs(doc))]
pub struct Field {
    pub ident: Option<Ident>,
    pub ty: Type,
    attrs: Vec<Attribute>,
    pub flatten: Flag,
    rename: Option<String>,
    required: Flag,
    optional: Flag,
    #[darling(default, with = expression)]
    default: Option<Expr>,
    force_new: Flag,
    sensitive: Flag,
    sensitive_if: Option<Path>,
    quotable: Flag,
    reads_locally: Flag,
    lives_in: Flag,
    one_of: Option<Expr>,
    range: Option<Expr>,
    unchecked: Flag,
    derived_from: Option<PathList>,
    #[darling(rename = "ty")]
    written_type: Option<String>,
    blocks: Option<ExprRange>,
    block_set: Flag,
}

/// Unlike darling's own, it leaves a string a string.
fn expression(meta: &Meta) -> darling::Result<Option<Expr>> {
    darling::util::parse_expr::preserve_str_literal(meta).map(Some)
}

pub fn doc(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value().trim().to_owned()),
        _ => None,
    };
    attributes.iter().filter_map(line).collect::<Vec<_>>().join(" ")
}

/// The `T` of `Wrapper<T>`.
fn inside<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let Type::Path(path) = ty else { return None };
    let PathArguments::AngleBracketed(all) = &path.path.segments.last().filter(|it| it.ident == wrapper)?.arguments
    else {
        return None;
    };
    all.args.iter().find_map(|argument| if let GenericArgument::Type(ty) = argument { Some(ty) } else { None })
}

fn bare(ty: &Type) -> &Type {
    ["Option", "Computed", "Marked"].iter().find_map(|wrapper| inside(ty, wrapper)).map_or(ty, bare)
}

fn constant(field: &Ident) -> Ident {
    format_ident!("{}", field.unraw().to_string().to_uppercase())
}

impl Field {
    pub fn constant(&self) -> Ident {
        constant(self.ident.as_ref().expect("only named fields are supported"))
    }

    fn name(&self) -> String {
        self.rename.clone().unwrap_or_else(|| self.constant().to_string().to_lowercase())
    }

    fn is_output(&self) -> bool {
        inside(&self.ty, "Computed").is_some() && !self.optional.is_present()
    }

    fn default_value(&self) -> Option<TokenStream> {
        self.default.as_ref().map(|default| quote!(c::lang::Value::from(#default)))
    }

    pub fn declare(&self) -> TokenStream {
        let (constant, name, ty) = (self.constant(), self.name(), bare(&self.ty));
        let default = self.default_value().map_or(quote!(None), |value| quote!(Some(|| #value)));
        quote!(pub const #constant: c::Field<Self, #ty> = c::Field::new(#name, #default);)
    }

    /// An expression for its `Attr`.
    pub fn describe(&self) -> TokenStream {
        let (name, doc, ty) = (self.name(), doc(&self.attrs), bare(&self.ty));
        let computed = inside(&self.ty, "Computed").is_some();
        let optional = self.optional.is_present() || self.default.is_some() || inside(&self.ty, "Option").is_some();
        let required = self.required.is_present() || !(optional || computed);
        let item = inside(ty, "Block").or(inside(ty, "Vec")).map(|item| quote!(<#item as c::Shape>::attributes()));
        let attr = if inside(ty, "Block").is_some() {
            let least = usize::from(self.required.is_present());
            quote!(c::Attr::blocks(#name, #least, 1, #doc, #item))
        } else if let Some(ExprRange { start, end, .. }) = &self.blocks {
            let most = end.as_ref().map_or(quote!(usize::MAX), |end| quote!(#end));
            quote!(c::Attr::blocks(#name, #start, #most, #doc, #item))
        } else if self.block_set.is_present() {
            quote!(c::Attr::block(#name, c::Nesting::Set, #doc, #item))
        } else {
            let own = quote!(<#ty as c::Attribute>::ty());
            let written = self.written_type.as_ref().map_or(own, |text| quote!(c::lang::Type::of(#text)));
            let attr = quote!(c::Attr { required: #required, ..c::Attr::optional(#name, #written, #doc) });
            // What a type implies, such as its choices, is about what users may write.
            if self.is_output() { attr } else { quote!(<#ty as c::Attribute>::refine(#attr)) }
        };
        let configurable = !self.is_output();
        let [force_new, sensitive, quotable, reads_locally] =
            [self.force_new, self.sensitive, self.quotable, self.reads_locally].map(|flag| flag.is_present());
        let sources = self.derived_from.iter().flat_map(|all| all.iter());
        let sources =
            sources.map(|path| path.get_ident().map(constant).map_or(quote!(#path), |own| quote!(Self::#own)));
        let rule = self.sensitive_if.iter();
        let attr = quote!(c::Attr {
            computed: #computed,
            configurable: #configurable,
            force_new: #force_new,
            sensitive: #sensitive,
            #(sensitive_if: Some(|object| #rule(c::Partial::<Self>::of(object))),)*
            quotable: #quotable,
            reads_locally: #reads_locally,
            derived_from: const { &[#(#sources.name),*] },
            ..#attr
        });
        let calls = [
            self.default_value().map(|value| quote!(default(#value))),
            self.one_of.as_ref().map(|choices| quote!(one_of(#choices))),
            self.lives_in.is_present().then(|| quote!(containing())),
        ];
        let calls = calls.into_iter().flatten();
        quote!((#attr) #(.#calls)*)
    }

    /// Statements that refuse what is known of it in `object`.
    pub fn validate(&self) -> Option<TokenStream> {
        let (name, ty) = (self.name(), bare(&self.ty));
        let check = match &self.range {
            Some(range) => quote!(c::whole_number(object.attr(#name), #name, #range)),
            None => quote!(<#ty as c::Attribute>::check(object.attr(#name), #name)),
        };
        (!self.is_output() && !self.unchecked.is_present()).then(|| quote!(#check.map_err(|error| (#name, error))?;))
    }
}

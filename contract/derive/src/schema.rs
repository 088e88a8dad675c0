//! `#[derive(Schema)]`

use darling::FromDeriveInput;
use darling::ast::Data;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Expr, Ident, Path};

use crate::field::{Field, doc};

#[derive(FromDeriveInput)]
#[darling(attributes(schema), forward_attrs(doc), supports(struct_named))]
pub struct Struct {
    ident: Ident,
    attrs: Vec<Attribute>,
    data: Data<(), Field>,
    resource: Option<String>,
    #[darling(rename = "data")]
    data_source: Option<String>,
    settings: Option<String>,
    role: Option<Expr>,
    refine: Option<Path>,
}

/// A field's share of each method of `Shape`.
fn shares(field: &Field) -> [TokenStream; 5] {
    let (ident, ty, constant) = (&field.ident, &field.ty, field.constant());
    if field.flatten.is_present() {
        return [
            quote!(all.extend(<#ty as c::Shape>::attributes());),
            quote!(#ident: c::Shape::read(object)?,),
            quote!(c::Shape::entries(&self.#ident, like, entries);),
            quote!(&& c::Shape::matches(&self.#ident, object)),
            quote!(<#ty as c::Shape>::validate(object)?;),
        ];
    }
    let attr = field.describe();
    [
        quote!(all.push(#attr);),
        quote!(#ident: Self::#constant.read(object)?,),
        quote!(entries.push(Self::#constant.entry(&self.#ident, like));),
        quote!(&& Self::#constant.holds(&self.#ident, object)),
        field.validate().unwrap_or_default(),
    ]
}

impl Struct {
    fn typed(&self) -> Option<TokenStream> {
        let kind = self.resource.as_ref().or(self.data_source.as_ref()).or(self.settings.as_ref())?;
        let (ident, doc, data, refine) = (&self.ident, doc(&self.attrs), self.data_source.is_some(), &self.refine);
        let role = self.role.as_ref().map(|role| quote!(.role(c::Role::#role)));
        Some(quote! {
            #[allow(unused_parens)]
            impl c::Typed for #ident {
                const TYPE_NAME: &'static str = #kind;
                const IS_DATA: bool = #data;

                fn schema() -> c::Schema {
                    #refine(c::Schema::new(#kind, #doc, <Self as c::Shape>::attributes()) #role)
                }
            }
        })
    }

    pub fn expand(self) -> TokenStream {
        let (ident, typed) = (&self.ident, self.typed());
        let fields = self.data.as_ref().take_struct().map(|all| all.fields).unwrap_or_default();
        let (parts, own): (Vec<&Field>, Vec<&Field>) = fields.iter().partition(|field| field.flatten.is_present());
        let (parts, constants) = (parts.iter().map(|part| &part.ty), own.iter().map(|field| field.declare()));
        let shares: Vec<_> = fields.iter().map(|field| shares(field)).collect();
        let [describe, read, write, matches, validate] =
            std::array::from_fn(|at| shares.iter().map(|share| share[at].clone()).collect::<TokenStream>());
        quote! {
            const _: () = {
                use ::kprov_contract as c;

                #[allow(dead_code)]
                impl #ident { #(#constants)* }

                #(impl c::Includes<#parts> for #ident {})*

                #typed

                #[allow(clippy::vec_init_then_push)]
                impl c::Shape for #ident {
                    fn attributes() -> Vec<c::Attr> {
                        let mut all = Vec::new();
                        #describe
                        all
                    }

                    fn read(object: &c::lang::Value) -> ::std::result::Result<Self, c::lang::Diagnostic> {
                        Ok(Self { #read })
                    }

                    fn entries(&self, like: &c::lang::Value, entries: &mut Vec<(c::lang::Str, c::lang::Value)>) {
                        #write
                    }

                    fn matches(&self, object: &c::lang::Value) -> bool {
                        object.has_entries() #matches
                    }

                    fn validate(object: &c::lang::Value) -> ::std::result::Result<(), (&'static str, c::lang::Diagnostic)> {
                        #validate
                        Ok(())
                    }
                }

                c::nested!(#ident);
            };
        }
    }
}

//! `#[derive(Choice)]`

use darling::ast::Data;
use darling::{FromDeriveInput, FromVariant};
use ident_case::RenameRule;
use proc_macro2::TokenStream;
use quote::quote;
use syn::Ident;

#[derive(FromDeriveInput)]
#[darling(attributes(choice), supports(enum_unit))]
pub struct Enum {
    ident: Ident,
    data: Data<Variant, ()>,
    case: Option<RenameRule>,
}

#[derive(FromVariant)]
#[darling(attributes(choice))]
struct Variant {
    ident: Ident,
    rename: Option<String>,
}

impl Enum {
    pub fn expand(self) -> TokenStream {
        let (ident, case) = (self.ident, self.case.unwrap_or(RenameRule::LowerCase));
        let named = |it: Variant| (it.rename.unwrap_or_else(|| case.apply_to_variant(it.ident.to_string())), it.ident);
        let (names, variants): (Vec<_>, Vec<_>) = self.data.take_enum().into_iter().flatten().map(named).unzip();
        quote! {
            impl #ident {
                pub fn name(&self) -> &'static str {
                    match self { #(Self::#variants => #names),* }
                }
            }

            impl ::std::fmt::Display for #ident {
                fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                    f.write_str(self.name())
                }
            }

            impl ::kprov_contract::Text for #ident {
                fn parse(text: &str) -> ::std::result::Result<Self, ::kprov_contract::lang::Diagnostic> {
                    match text {
                        #(#names => Ok(Self::#variants),)*
                        _ => Err(::kprov_contract::lang::Diagnostic::error(
                            format!("{text:?} is not one of {}", [#(#names),*].join(", "))
                        )),
                    }
                }

                fn text(&self) -> ::kprov_contract::lang::Str {
                    self.name().into()
                }

                fn refine(attr: ::kprov_contract::Attr) -> ::kprov_contract::Attr {
                    attr.one_of(&[#(#names),*])
                }
            }
        }
    }
}

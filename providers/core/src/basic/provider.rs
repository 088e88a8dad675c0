//! The provider of the types that share nothing.

pub struct Basic;

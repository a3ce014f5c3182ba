//! How the journal stores the working types that its events carry: the playbook and the plan.
//!
//! Those types cannot be stored by themselves. If one changes shape, its form here stops compiling until it says how
//! the new shape is read from, and written to, the stored one.

/// Lets a form be used inside an `Option`, a `Vec` or a map, through `serde_with::As`.
macro_rules! nestable {
    ($($form:ident: $working:ty),* $(,)?) => {$(
        impl serde_with::SerializeAs<$working> for $form {
            fn serialize_as<S: serde::Serializer>(value: &$working, to: S) -> Result<S::Ok, S::Error> {
                Self::serialize(value, to)
            }
        }

        impl<'de> serde_with::DeserializeAs<'de, $working> for $form {
            fn deserialize_as<D: serde::Deserializer<'de>>(from: D) -> Result<$working, D::Error> {
                Self::deserialize(from)
            }
        }
    )*};
}

mod gates;
mod plan;
mod playbook;

pub use self::gates::measure;
pub(super) use self::plan::StoredPlan;
pub(super) use self::playbook::StoredHop;

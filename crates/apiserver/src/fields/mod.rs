//! Field ownership: `metadata.managedFields`, and server-side apply.
//!
//! An *update* takes over every field that it changes. An *apply* states all the fields that its manager cares
//! about: it conflicts with whoever owns one at another value, and removes those that it no longer states and
//! nobody else owns. Each manager's fields are named in the API version that it wrote in.

mod apply;
mod managers;
mod set;
mod walk;

pub(crate) use apply::{merge, note_last_applied};
pub(crate) use managers::{LONGEST_MANAGER, Managers, Transition, Writer};

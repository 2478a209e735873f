//! `spile_policy`.

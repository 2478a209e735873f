//! Calls that return their answer directly, for foreign-function interfaces.

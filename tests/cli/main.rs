//! The `ekslift` binary, run as a user would run it.

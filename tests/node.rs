//! Node.js.

//! The black-box tests, in one binary so that they link once. A new topic is a new module.

mod cases;
mod random_queries;

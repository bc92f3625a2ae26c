use crate::{Options, report::Report};

pub fn run(_: &Options, _: &Report) {}

//! One tick of Headcount: observe, decide, act, record.

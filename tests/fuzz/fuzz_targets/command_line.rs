#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| nodeconfig_fuzz::command_line(text));

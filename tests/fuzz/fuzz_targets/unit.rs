#![no_main]

libfuzzer_sys::fuzz_target!(|unit: &[u8]| nodeconfig_fuzz::launch(unit, b"A=--a\nB=\"--b 'c d'\"\n"));

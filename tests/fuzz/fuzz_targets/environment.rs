#![no_main]

const UNIT: &[u8] = b"[Service]\nEnvironmentFile=/e\nExecStart=/usr/bin/kubelet $A --x=${B} $EXTRA\n";

libfuzzer_sys::fuzz_target!(|environment: &[u8]| nodeconfig_fuzz::launch(UNIT, environment));

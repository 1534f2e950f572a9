//! The `nodeconfig` binary.

fn main() -> std::process::ExitCode {
    nodeconfig::run_command_line()
}

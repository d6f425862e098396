fn main() -> std::process::ExitCode {
    termtrace::cli::main()
}

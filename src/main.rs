fn main() -> std::process::ExitCode {
    ekslift::main()
}

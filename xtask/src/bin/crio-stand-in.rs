//! Stands in for CRI-O in the lab, which runs it under the name `crio`.

fn main() -> anyhow::Result<()> {
    xtask::lab::crio::serve()
}

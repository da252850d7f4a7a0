//! The text backend's scripts, as `ovs-ofctl` runs them.

use std::io::{self, Write};

use tenantflow_ovs_backend::Text;

use super::*;

const FOREIGN: &str = "cookie=0x1,table=200,actions=drop";

#[derive(Default)]
struct Pipe {
    bytes: Vec<u8>,
    is_broken: bool,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_broken { Err(io::ErrorKind::BrokenPipe.into()) } else { self.bytes.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[track_caller]
fn run(text: &mut Text<Pipe>, testbed: &Testbed) {
    let script = testbed.switch.directory().join("script");
    std::fs::write(script, std::mem::take(&mut text.get_mut().bytes)).unwrap();
    testbed.switch.ofctl(&["--bundle", "add-flows", BRIDGE, "script"]);
    assert_eq!(testbed.switch.diff(format_args!("{FOREIGN}\n{}", testbed.compiler.dump())), "");
}

#[tokio::test]
async fn each_script_brings_the_bridge_to_the_table_and_spares_others_flows() {
    let mut testbed = Testbed::new(shop::cluster(), standalone(), FOREIGN);
    let mut text = Text::new(Pipe::default(), &standalone().layout);
    testbed.compiler = Compiler::new(shop_cluster(), standalone()).unwrap();
    text.sync(testbed.compiler.flows()).await.unwrap();
    run(&mut text, &testbed);

    let delta = testbed.compiler.apply([PolicyStyle::DenyList.initial()]).delta;
    let applied = text.update(&delta).await.unwrap();
    assert_eq!(applied, Applied::new(delta.add.len(), delta.delete.len()));
    run(&mut text, &testbed);

    // The script after a lost one makes up for it.
    text.get_mut().is_broken = true;
    let removal = Change::Remove(PolicyStyle::AllowList.initial().key());
    text.update(&testbed.compiler.apply([removal]).delta).await.unwrap_err();
    text.get_mut().is_broken = false;
    text.update(&testbed.compiler.apply([remote_pod(1)]).delta).await.unwrap();
    run(&mut text, &testbed);
}

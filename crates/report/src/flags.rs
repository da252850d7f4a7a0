//! The flags that `tenantflow apply` and the controller both have for OVN.

use std::ops::RangeInclusive;
use std::str::FromStr;

use clap::Args;
use tenantflow::compile::ovn::Settings;
use tenantflow::model::Cidr;

// What is not given has the default of the library's settings.
#[derive(Args, Clone)]
#[command(next_help_heading = "OVN")]
#[group(requires = "ovn_nb")]
pub struct OvnRows {
    /// Marks our rows, and begins their names [default: tenantflow]
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// The name of a pod's logical port [default: {namespace}_{pod}]
    #[arg(long, value_name = "PATTERN")]
    port_name: Option<String>,
    /// That of a further interface, which may have {network} [default: {namespace}_{pod}_{attachment}]
    #[arg(long, value_name = "PATTERN")]
    attachment_name: Option<String>,
    /// The ACL tiers to use, where OVN has them [default: 1-3]
    #[arg(long, value_name = "FIRST-LAST", value_parser = range::<u8>)]
    tiers: Option<RangeInclusive<u8>>,
    /// The ACL priorities to use [default: 1000-30000]
    #[arg(long, value_name = "FIRST-LAST", value_parser = range::<u16>)]
    priorities: Option<RangeInclusive<u16>>,
    /// The pod network's logical router, to which tenants' routers are linked
    #[arg(long, value_name = "NAME")]
    router: Option<String>,
    /// The addresses for those links [default: 100.66.0.0/16]
    #[arg(long, value_name = "CIDR", value_parser = cidr)]
    link_cidr: Option<Cidr>,
    /// Give attached pods IPv6, although OVN lets them send router advertisements
    #[arg(long)]
    allow_router_advertisements: bool,
}

impl OvnRows {
    pub fn settings(&self) -> Settings {
        fn set<T: Clone>(setting: &mut T, flag: &Option<T>) {
            *setting = flag.as_ref().unwrap_or(setting).clone();
        }
        let mut settings = Settings::default();
        set(&mut settings.owner, &self.owner);
        set(&mut settings.port_name, &self.port_name);
        set(&mut settings.attachment_name, &self.attachment_name);
        set(&mut settings.tiers, &self.tiers);
        set(&mut settings.priorities, &self.priorities);
        set(&mut settings.link_cidr, &self.link_cidr);
        settings.router.clone_from(&self.router);
        settings.allow_router_advertisements = self.allow_router_advertisements;
        settings
    }

    /// Whether tiers were asked for by name.
    pub fn has_tiers(&self) -> bool {
        self.tiers.as_ref().is_some_and(|tiers| *tiers.end() > 0)
    }
}

fn range<T: FromStr>(text: &str) -> Result<RangeInclusive<T>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ends = first.parse().ok().zip(last.parse().ok());
    ends.map(|(first, last)| first..=last).ok_or("expected a number, or a range such as 1-3")
}

pub fn cidr(text: &str) -> Result<Cidr, String> {
    match text.parse::<Cidr>() {
        Ok(cidr) if cidr.first().to_canonical() == cidr.first() => Ok(cidr),
        Ok(_) => Err("an IPv4-mapped IPv6 range is ambiguous; write it as IPv4".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

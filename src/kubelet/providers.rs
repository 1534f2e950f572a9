//! The in-tree providers, and what each did for a node.

pub const EXTERNAL: &str = "external";

pub struct Provider {
    /// Also the scheme of its providerIDs.
    pub name: &'static str,
    /// The last minor version that has it.
    pub last_minor: u32,
    /// Whether it names the Node whatever `--hostname-override` says.
    pub names_the_node: bool,
    /// Whether that name can be other than the host's own.
    pub name_comes_from_the_cloud: bool,
    /// Whether its cloud controller chooses among a machine's addresses by rules of its own.
    pub reselects_address: bool,
    /// The registry that the kubelet had credentials for.
    pub registry: Option<&'static str>,
    /// The patterns of that registry's hosts.
    hosts: &'static [&'static str],
    /// Each volume plugin, with the CSI driver that takes its place.
    pub volumes: &'static [(&'static str, &'static str)],
}

pub const PROVIDERS: [Provider; 5] = [
    Provider {
        name: "aws",
        last_minor: 26,
        names_the_node: true,
        name_comes_from_the_cloud: true,
        reselects_address: false,
        registry: Some("Amazon ECR"),
        hosts: &["*.dkr.ecr*.*"],
        volumes: &[("kubernetes.io/aws-ebs", "ebs.csi.aws.com")],
    },
    Provider {
        name: "azure",
        last_minor: 29,
        names_the_node: false,
        name_comes_from_the_cloud: false,
        reselects_address: false,
        registry: Some("Azure Container Registry"),
        hosts: &["*.azurecr.*"],
        volumes: &[
            ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
            ("kubernetes.io/azure-file", "file.csi.azure.com"),
        ],
    },
    Provider {
        name: "gce",
        last_minor: 30,
        names_the_node: false,
        name_comes_from_the_cloud: false,
        reselects_address: false,
        registry: Some("Google's registries"),
        hosts: &["gcr.io", "*.gcr.io", "*.pkg.dev", "container.cloud.google.com"],
        volumes: &[("kubernetes.io/gce-pd", "pd.csi.storage.gke.io")],
    },
    Provider {
        name: "openstack",
        last_minor: 25,
        names_the_node: true,
        name_comes_from_the_cloud: true,
        reselects_address: true,
        registry: None,
        hosts: &[],
        volumes: &[("kubernetes.io/cinder", "cinder.csi.openstack.org")],
    },
    Provider {
        name: "vsphere",
        last_minor: 29,
        names_the_node: true,
        name_comes_from_the_cloud: false,
        reselects_address: true,
        registry: None,
        hosts: &[],
        volumes: &[("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com")],
    },
];

/// They need no credentials.
const PUBLIC: [&str; 2] = ["k8s.gcr.io", "gke.gcr.io"];

impl Provider {
    pub fn has_credentials_for(&self, image: &str) -> bool {
        let host = image.split_once('/').map_or("", |(host, _)| host);
        !PUBLIC.contains(&host) && self.hosts.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(host))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.name == name)
    }
}

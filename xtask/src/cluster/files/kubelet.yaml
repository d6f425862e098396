apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: @CGROUP_DRIVER@
containerRuntimeEndpoint: unix://@CONTAINERD_ADDRESS@
staticPodPath: /etc/kubernetes/manifests
resolvConf: ""
# Nothing answers there, but with no address every pod gets warnings.
clusterDNS: [10.96.0.10]
makeIPTablesUtilChains: false
featureGates: {ImageVolume: true}

# Its API is open, but only to the guest's loopback.
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
tlsCertFile: /etc/kubernetes/pki/lab.crt
tlsPrivateKeyFile: /etc/kubernetes/pki/lab.key

# Less work when idle. What a teardown waits for keeps its default period.
healthzPort: 0
volumeStatsAggPeriod: 1h
cpuManagerReconcilePeriod: 1h
containerLogMonitorInterval: 1h
imageGCHighThresholdPercent: 100

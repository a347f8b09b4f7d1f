"""Each node's BMC, over IPMI or Redfish. A BMC answers even while its node's OS is down."""

"""How a process, a Ray task and a container are given a device of each family."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheduler:
    """A vendor's Kubernetes scheduler, which finds connected devices for a pod that takes several."""

    name: str
    install_command: str


@dataclass(frozen=True)
class DeviceAccess:
    visible_devices: str  # the environment variable that lists the devices a process may see
    ray_resource: str | None
    kubernetes_resource: str
    docker_options: str
    needs_neighbours: bool = False  # a run's devices must have consecutive ids
    scheduler: Scheduler | None = None  # needed by a pod that takes several devices, but not its whole node


DEVICE_ACCESS = {  # keyed by the device's family
    "nvidia": DeviceAccess("CUDA_VISIBLE_DEVICES", "GPU", "nvidia.com/gpu", "--gpus all"),
    "amd": DeviceAccess("HIP_VISIBLE_DEVICES", "GPU", "amd.com/gpu", "--device /dev/kfd --device /dev/dri"),
    "arc": DeviceAccess("ZE_AFFINITY_MASK", "GPU", "gpu.intel.com/i915", "--device /dev/dri"),
    "gaudi": DeviceAccess(
        "HABANA_VISIBLE_MODULES",
        "HPU",
        "habana.ai/gaudi",
        "--runtime=habana -e HABANA_VISIBLE_DEVICES=all --cap-add=sys_nice",
    ),
    "neuron": DeviceAccess(
        "NEURON_RT_VISIBLE_CORES",
        "neuron_cores",
        "aws.amazon.com/neuroncore",
        "$(printf -- '--device %s ' /dev/neuron*)",
        needs_neighbours=True,
        scheduler=Scheduler(
            "my-scheduler",  # the name that AWS's chart gives it
            "helm upgrade --install neuron-helm-chart oci://public.ecr.aws/neuron/neuron-helm-chart"
            " --set scheduler.enabled=true",
        ),
    ),
    "qaic": DeviceAccess("QAIC_VISIBLE_DEVICES", None, "qualcomm.com/qaic", "--device /dev/accel/"),
}

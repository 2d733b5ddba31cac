//! Which cooperative matrices an adapter can be trusted with.

use tokmill_shaders::Matrices;
use wgpu::{Adapter, CooperativeScalarType, DeviceType, Features};

/// lavapipe lists its matrices for subgroups of any size, and crashes on them unless they have this many lanes.
const SOFTWARE_LANES: u32 = 8;

/// The largest square matrices of f16 with f32 sums. A subgroup has at most `most_lanes`.
pub(super) fn of(adapter: &Adapter, most_lanes: u32) -> Option<Matrices> {
    let is_listed = adapter.features().contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16);
    let would_crash = adapter.get_info().device_type == DeviceType::Cpu && most_lanes != SOFTWARE_LANES;
    if !is_listed || !driver_allows(adapter) || would_crash {
        return None;
    }
    let shapes = adapter.cooperative_matrix_properties();
    let has_side = |&side: &u32| {
        shapes.iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                && [shape.ab_type, shape.cr_type] == [CooperativeScalarType::F16, CooperativeScalarType::F32]
        })
    };
    [16, 8].into_iter().find(has_side).map(|side| Matrices { side, most_lanes })
}

#[cfg(any(target_family = "wasm", target_vendor = "apple"))]
fn driver_allows(_: &Adapter) -> bool {
    cfg!(target_vendor = "apple")
}

/// wgpu goes by the list of shapes alone, and panics if the driver then refuses the feature.
#[cfg(not(any(target_family = "wasm", target_vendor = "apple")))]
fn driver_allows(adapter: &Adapter) -> bool {
    use ash::vk;

    // SAFETY: the adapter is only asked about itself.
    let Some(vulkan) = (unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }) else { return false };
    let instance = vulkan.shared_instance();
    if instance.instance_api_version() < vk::API_VERSION_1_1 {
        return false;
    }
    let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
    let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut matrices);
    // SAFETY: Vulkan 1.1 has the function, and an adapter that lists matrices has the extension of the struct.
    unsafe { instance.raw_instance().get_physical_device_features2(vulkan.raw_physical_device(), &mut features) };
    matrices.cooperative_matrix == vk::TRUE
}

//! Asks the driver how much memory is left for this process. wgpu has no call for that, so this reaches below it.
//!
//! On DX12 wgpu itself refuses a buffer over the budget; see `adapter.rs`. A browser does not tell.

#[cfg(target_family = "wasm")]
pub(super) fn free_bytes(_: &wgpu::Device) -> Option<u64> {
    None
}

#[cfg(target_vendor = "apple")]
pub(super) fn free_bytes(device: &wgpu::Device) -> Option<u64> {
    use objc2_metal::MTLDevice;

    // SAFETY: the device is only asked about itself.
    let metal = unsafe { device.as_hal::<wgpu::hal::api::Metal>() }?;
    let raw = metal.raw_device();
    Some(raw.recommendedMaxWorkingSetSize().saturating_sub(raw.currentAllocatedSize() as u64))
}

#[cfg(not(any(target_family = "wasm", target_vendor = "apple")))]
pub(super) fn free_bytes(device: &wgpu::Device) -> Option<u64> {
    use ash::vk;

    // SAFETY: the device is only asked about itself.
    let vulkan = unsafe { device.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = vulkan.shared_instance();
    let tells = vulkan.enabled_device_extensions().contains(&ash::ext::memory_budget::NAME);
    if !tells || instance.instance_api_version() < vk::API_VERSION_1_1 {
        return None;
    }
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
    // SAFETY: Vulkan 1.1 has the function, and the device has the extension of the struct that it fills.
    unsafe {
        instance.raw_instance().get_physical_device_memory_properties2(vulkan.raw_physical_device(), &mut properties)
    };
    let memory = properties.memory_properties;

    let free_in = |index: usize| budget.heap_budget[index].saturating_sub(budget.heap_usage[index]);
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    if device.adapter_info().device_type == wgpu::DeviceType::DiscreteGpu {
        let own = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        own.max_by_key(|(_, heap)| heap.size).map(|(index, _)| free_in(index))
    } else {
        // Every heap is the system's memory, and as fast as the others.
        Some(heaps.map(|(index, _)| free_in(index)).sum())
    }
}

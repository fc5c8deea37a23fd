// dispatch [together] [SPIRV[:GROUPS]]...: runs each compute shader in turn, and prints a few words of the output.
// With `together`, no barrier lies between them.
// Binding 0 is the output, of 4096 zeros. Binding 1 is the input, of the floats i * 0.25 - 8 for i below 1024. Binding 2 is
// a uniform block at a dynamic offset, of the floats 1 to 64. The push constant is 1000, and specialisation constant 7 is 5.
#include "device.h"

const VkDeviceSize OUTPUT = 4096 * 4, INPUT = 1024 * 4, GAP = 256, UNIFORM = 64 * 4;

VkPipeline make_pipeline(const std::string &path, VkPipelineLayout layout) {
    VkShaderModule module = load_shader(path);
    int five = 5;
    VkSpecializationMapEntry entry = {7, 0, sizeof five};
    VkSpecializationInfo constants = {1, &entry, sizeof five, &five};
    VkComputePipelineCreateInfo info = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
    info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0, VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &constants};
    info.layout = layout;
    VkPipeline pipeline;
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    vkDestroyShaderModule(device, module, nullptr);
    return pipeline;
}

int main(int argc, char **argv) {
    open_device();
    auto [buffer, memory, words] = make_buffer(OUTPUT + INPUT + GAP + UNIFORM, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT);
    for (int i = 0; i < 4096; i++) words[i] = 0;
    for (int i = 0; i < 1024; i++) words[OUTPUT / 4 + i] = i * 0.25f - 8;
    for (int i = 0; i < 64; i++) words[(OUTPUT + INPUT + GAP) / 4 + i] = i + 1;
    std::vector kinds = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC};
    auto [set_layout, layout, pool, set] = Bindings(kinds, 4);
    VkDescriptorBufferInfo parts[] = {{buffer, 0, OUTPUT}, {buffer, OUTPUT, INPUT}, {buffer, OUTPUT + INPUT, UNIFORM}};
    // The first write goes on into the second binding.
    VkWriteDescriptorSet writes[] = {{VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, set, 0, 0, 2, kinds[0], nullptr, parts},
                                     {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, set, 2, 0, 1, kinds[2], nullptr, parts + 2}};
    vkUpdateDescriptorSets(device, 2, writes, 0, nullptr);

    VkCommandPool command_pool = make_command_pool();
    VkCommandBuffer commands = make_commands(command_pool);
    begin(commands);
    uint32_t offset = GAP, count = 1000;
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 1, &offset);
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_ALL, 0, sizeof count, &count);
    std::vector<VkPipeline> pipelines;
    bool is_together = argc > 1 && argv[1] == std::string("together");
    for (std::string argument : std::vector<std::string>(argv + 1 + is_together, argv + argc)) {
        size_t colon = argument.rfind(':');
        pipelines.push_back(make_pipeline(argument.substr(0, colon), layout));
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines.back());
        vkCmdDispatch(commands, colon == argument.npos ? 1 : stoi(argument.substr(colon + 1)), 1, 1); // @dispatch
        if (!is_together) barrier(commands);
    }
    barrier(commands);
    submit_and_wait(commands);
    printf("output: %g %g %g\n", words[0], words[1], words[77]);

    for (VkPipeline pipeline : pipelines) vkDestroyPipeline(device, pipeline, nullptr);
    vkDestroyCommandPool(device, command_pool, nullptr);
    vkDestroyDescriptorPool(device, pool, nullptr);
    vkDestroyPipelineLayout(device, layout, nullptr);
    vkDestroyDescriptorSetLayout(device, set_layout, nullptr);
    vkDestroyBuffer(device, buffer, nullptr);
    vkFreeMemory(device, memory, nullptr);
    vkDestroyDevice(device, nullptr);
}

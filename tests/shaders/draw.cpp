// draw VERTEX FRAGMENT [VERTEX FRAGMENT] [width=N] [height=N] [frames=N] [draws=N] [seed=N] [samples=N] [triangles=N]
//      [inside=1] [shaded=0] [subpass=1]
// Draws frames without a window, and prints the last one's pixel (20, 30). scene.glsl says what is bound.
// The first two shaders draw three triangles in a render pass. With a seed, each frame has other vertices and other state.
// The second two draw over a whole second image, by dynamic rendering or in a second subpass.
#include "device.h"
#include <chrono>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

std::map<std::string, uint32_t> options = {{"width", 64}, {"height", 64}, {"frames", 1}, {"draws", 1}, {"seed", 0}, {"samples", 1}, {"triangles", 3}, {"inside", 0}, {"shaded", 1}, {"subpass", 0}};
std::mt19937 generator;

// Without a seed, each choice is the usual one.
template <typename T> T pick(T usual, uint32_t count) { return options["seed"] ? T(generator() % count) : usual; }
template <typename T> T pick(std::initializer_list<T> all) { return all.begin()[pick<uint32_t>(0, all.size())]; }
float fraction() { return generator() % 1024 / 1024.0f; }

struct Vertex {
    float position[4];
    uint8_t colour[4];
    float uv[2];
};

// A red triangle is in front of a green one. A blue one, whose alpha is 0, is in front of both.
const Vertex TRIANGLES[] = {
    {{-1, -1, 0.25f, 1}, {255, 0, 0, 255}, {0, 0}}, {{1, -1, 0.25f, 1}, {255, 0, 0, 255}, {1, 0}}, {{-1, 1, 0.25f, 1}, {51, 0, 0, 255}, {0, 1}},
    {{-1, -1, 0.5f, 1}, {0, 255, 0, 255}, {0, 0}},  {{3, -1, 0.5f, 1}, {0, 255, 0, 255}, {2, 0}},  {{-1, 3, 0.5f, 1}, {0, 255, 0, 255}, {0, 2}},
    {{-1, -1, 0.125f, 1}, {0, 0, 255, 0}, {0, 0}},  {{1, 1, 0.125f, 1}, {0, 0, 255, 0}, {1, 1}},   {{-1, 1, 0.125f, 1}, {0, 0, 255, 0}, {0, 1}},
};
// These are the offsets in the one buffer.
const VkDeviceSize INDICES = 0, VERTICES = 256, INDIRECT = 1280, UNIFORMS = 1536, STORAGE = 2048, TEXELS = 4096, BYTES = 1 << 16;
const VkFormat DEPTH = VK_FORMAT_D32_SFLOAT_S8_UINT, RGBA = VK_FORMAT_R8G8B8A8_UNORM;
const VkDescriptorType SAMPLED = VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
const std::vector KINDS = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, SAMPLED, SAMPLED, SAMPLED, SAMPLED,
                           VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, SAMPLED, VK_DESCRIPTOR_TYPE_INPUT_ATTACHMENT};
Buffer buffer;

template <typename T> T *at(VkDeviceSize offset) { return (T *)(buffer.words + offset / 4); }

struct Image {
    VkImage handle;
    VkImageView view;
    VkImageSubresourceRange all;
    VkExtent3D extent;

    Image(VkFormat format, VkImageUsageFlags usage, VkExtent3D extent, VkImageViewType type = VK_IMAGE_VIEW_TYPE_2D, uint32_t levels = 1, uint32_t layers = 1, uint32_t samples = 1) : extent(extent) {
        VkImageCreateFlags flags = type == VK_IMAGE_VIEW_TYPE_CUBE ? VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT : 0;
        VkImageCreateInfo info = {VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO, nullptr, flags, extent.depth > 1 ? VK_IMAGE_TYPE_3D : VK_IMAGE_TYPE_2D, format, extent, levels, layers,
                                  VkSampleCountFlagBits(samples), VK_IMAGE_TILING_OPTIMAL, usage};
        CHECK(vkCreateImage(device, &info, nullptr, &handle));
        VkMemoryRequirements needs;
        vkGetImageMemoryRequirements(device, handle, &needs);
        CHECK(vkBindImageMemory(device, handle, allocate(needs, 0), 0));
        VkImageAspectFlags aspects = format == DEPTH ? VK_IMAGE_ASPECT_DEPTH_BIT | VK_IMAGE_ASPECT_STENCIL_BIT : format == VK_FORMAT_D16_UNORM ? VK_IMAGE_ASPECT_DEPTH_BIT : VK_IMAGE_ASPECT_COLOR_BIT;
        all = {aspects, 0, levels, 0, layers};
        VkImageViewCreateInfo view_info = {VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO, nullptr, 0, handle, type, format, {}, all};
        if (levels > 1) view_info.components.r = pick({VK_COMPONENT_SWIZZLE_IDENTITY, VK_COMPONENT_SWIZZLE_B, VK_COMPONENT_SWIZZLE_ONE});
        CHECK(vkCreateImageView(device, &view_info, nullptr, &view));
    }

    void change(VkCommandBuffer commands, VkImageLayout from, VkImageLayout to) const {
        VkAccessFlags any = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
        VkImageMemoryBarrier info = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER, nullptr, any, any, from, to, VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED, handle, all};
        barrier(commands, &info);
    }

    // Each level gets other bytes of the buffer.
    void fill(VkCommandBuffer commands, VkImageLayout layout) const {
        change(commands, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL);
        for (uint32_t level = 0; level < all.levelCount; level++) {
            VkBufferImageCopy region = {TEXELS + 64 * level, 0, 0, {all.aspectMask, level, 0, all.layerCount}, {}, {extent.width >> level, extent.height >> level, extent.depth}};
            vkCmdCopyBufferToImage(commands, buffer.handle, handle, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL, 1, &region);
        }
        change(commands, VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL, layout);
    }
};

void bind(const Bindings &bindings, uint32_t binding, const Image &image, VkImageLayout layout, bool is_varied, bool compares = false) {
    VkSamplerCreateInfo info = {VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO};
    if (is_varied) {
        info.magFilter = info.minFilter = pick(VK_FILTER_LINEAR, 2);
        info.mipmapMode = pick(VK_SAMPLER_MIPMAP_MODE_LINEAR, 2);
        for (auto mode : {&info.addressModeU, &info.addressModeV, &info.addressModeW}) *mode = pick(VK_SAMPLER_ADDRESS_MODE_REPEAT, 5);
        info.borderColor = pick({VK_BORDER_COLOR_FLOAT_TRANSPARENT_BLACK, VK_BORDER_COLOR_FLOAT_OPAQUE_WHITE});
        info.maxLod = pick({8.0f, 1.0f});
        info.compareEnable = compares;
        info.compareOp = pick(VK_COMPARE_OP_LESS, 8);
    }
    VkDescriptorImageInfo described = {VK_NULL_HANDLE, image.view, layout};
    CHECK(vkCreateSampler(device, &info, nullptr, &described.sampler));
    VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, bindings.set, binding, 0, 1, KINDS[binding], &described};
    vkUpdateDescriptorSets(device, 1, &write, 0, nullptr);
}

void bind_textures(const Bindings &bindings, VkCommandBuffer commands) {
    VkImageUsageFlags usage = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT;
    VkFormat format = pick({RGBA, VK_FORMAT_B8G8R8A8_SRGB, VK_FORMAT_R16G16_UNORM, VK_FORMAT_A2B10G10R10_UNORM_PACK32, VK_FORMAT_R8G8B8A8_SNORM});
    Image textures[] = {{format, usage, {16, 16, 1}, VK_IMAGE_VIEW_TYPE_2D, 4}, {format, usage, {4, 4, 1}, VK_IMAGE_VIEW_TYPE_CUBE, 1, 6},
                        {format, usage, {4, 4, 4}, VK_IMAGE_VIEW_TYPE_3D}, {VK_FORMAT_D16_UNORM, usage, {8, 8, 1}, VK_IMAGE_VIEW_TYPE_2D_ARRAY, 1, 3}};
    for (uint32_t i = 0; i < 4; i++) {
        textures[i].fill(commands, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL);
        bind(bindings, 2 + i, textures[i], VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL, true, i == 3);
    }
    Image stored(RGBA, VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT, {64, 64, 1});
    stored.fill(commands, VK_IMAGE_LAYOUT_GENERAL);
    bind(bindings, 6, stored, VK_IMAGE_LAYOUT_GENERAL, false);
}

VkRenderPass make_pass(VkFormat format) {
    auto samples = VkSampleCountFlagBits(options["samples"]);
    auto clear = VK_ATTACHMENT_LOAD_OP_CLEAR;
    auto store = VK_ATTACHMENT_STORE_OP_STORE;
    VkAttachmentReference references[] = {{0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL}, {1, VK_IMAGE_LAYOUT_DEPTH_STENCIL_ATTACHMENT_OPTIMAL}};
    VkAttachmentDescription attachments[] = {{0, format, samples, clear, store, clear, store, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL},
                                             {0, DEPTH, samples, clear, store, clear, store, VK_IMAGE_LAYOUT_UNDEFINED, references[1].layout},
                                             {0, RGBA, samples, clear, store, clear, store, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL}};
    VkAttachmentReference later[] = {{0, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL}, {2, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL}};
    VkSubpassDescription subpasses[] = {{0, VK_PIPELINE_BIND_POINT_GRAPHICS, 0, nullptr, 1, references, nullptr, references + 1}, {0, VK_PIPELINE_BIND_POINT_GRAPHICS, 1, later, 1, later + 1}};
    VkSubpassDependency order = {0, 1, VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT, VK_PIPELINE_STAGE_FRAGMENT_SHADER_BIT, VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT, VK_ACCESS_INPUT_ATTACHMENT_READ_BIT};
    uint32_t more = options["subpass"];
    VkRenderPassCreateInfo info = {VK_STRUCTURE_TYPE_RENDER_PASS_CREATE_INFO, nullptr, 0, 2 + more, attachments, 1 + more, subpasses, more, &order};
    VkRenderPass pass;
    CHECK(vkCreateRenderPass(device, &info, nullptr, &pass));
    return pass;
}

// The state of the second pipeline is never varied.
VkPipeline make_pipeline(const VkShaderModule *modules, VkPipelineLayout layout, VkRenderPass pass, bool is_first) {
    VkPipelineShaderStageCreateInfo stages[] = {{VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0, VK_SHADER_STAGE_VERTEX_BIT, modules[0], "main"},
                                                {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0, VK_SHADER_STAGE_FRAGMENT_BIT, modules[1], "main"}};
    VkVertexInputBindingDescription buffers[] = {{0, sizeof(Vertex)}, {1, sizeof(Vertex), pick(VK_VERTEX_INPUT_RATE_VERTEX, 2)}};
    VkVertexInputAttributeDescription attributes[] = {{0, 0, VK_FORMAT_R32G32B32A32_SFLOAT, 0}, {1, 1, RGBA, 16}, {2, 0, VK_FORMAT_R32G32_SFLOAT, 20}};
    VkPipelineVertexInputStateCreateInfo input = {VK_STRUCTURE_TYPE_PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO};
    VkPipelineInputAssemblyStateCreateInfo assembly = {VK_STRUCTURE_TYPE_PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO, nullptr, 0, VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST};
    VkPipelineViewportStateCreateInfo viewports = {VK_STRUCTURE_TYPE_PIPELINE_VIEWPORT_STATE_CREATE_INFO, nullptr, 0, 1, nullptr, 1};
    VkPipelineRasterizationStateCreateInfo raster = {VK_STRUCTURE_TYPE_PIPELINE_RASTERIZATION_STATE_CREATE_INFO};
    raster.lineWidth = 1;
    VkPipelineMultisampleStateCreateInfo samples = {VK_STRUCTURE_TYPE_PIPELINE_MULTISAMPLE_STATE_CREATE_INFO, nullptr, 0, VkSampleCountFlagBits(pass ? options["samples"] : 1)};
    VkPipelineDepthStencilStateCreateInfo tests = {VK_STRUCTURE_TYPE_PIPELINE_DEPTH_STENCIL_STATE_CREATE_INFO};
    VkPipelineColorBlendAttachmentState blend = {};
    blend.colorWriteMask = 15;
    VkPipelineColorBlendStateCreateInfo blending = {VK_STRUCTURE_TYPE_PIPELINE_COLOR_BLEND_STATE_CREATE_INFO, nullptr, 0, false, {}, 1, &blend, {0.25f, 0.5f, 0.75f, 0.4f}};
    if (is_first) {
        input = {input.sType, nullptr, 0, 2, buffers, 3, attributes};
        assembly.topology = pick({VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST, VK_PRIMITIVE_TOPOLOGY_TRIANGLE_STRIP, VK_PRIMITIVE_TOPOLOGY_TRIANGLE_FAN, VK_PRIMITIVE_TOPOLOGY_POINT_LIST, VK_PRIMITIVE_TOPOLOGY_LINE_LIST});
        // lavapipe 22 clips a wide line otherwise than its later versions do.
        raster.lineWidth = options["inside"] ? 5 : 2;
        assembly.primitiveRestartEnable = assembly.topology > VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST;
        if (assembly.primitiveRestartEnable) at<uint16_t>(INDICES)[4] = 0xFFFF;
        raster.depthClampEnable = pick(0, 2);
        raster.cullMode = pick(0, 3);
        raster.frontFace = pick(VK_FRONT_FACE_CLOCKWISE, 2);
        raster.depthBiasEnable = pick(0, 2);
        raster.depthBiasSlopeFactor = 1.5f;
        tests.depthTestEnable = pick({1, 1, 0});
        tests.depthWriteEnable = pick(1, 2);
        tests.depthCompareOp = pick({VK_COMPARE_OP_LESS, VK_COMPARE_OP_GREATER, VK_COMPARE_OP_ALWAYS, VK_COMPARE_OP_NEVER, VK_COMPARE_OP_LESS});
        tests.stencilTestEnable = pick(0, 2);
        for (auto face : {&tests.front, &tests.back})
            *face = {pick(VK_STENCIL_OP_KEEP, 8), pick(VK_STENCIL_OP_KEEP, 8), pick(VK_STENCIL_OP_KEEP, 8), pick(VK_COMPARE_OP_ALWAYS, 8), pick({255u, 3u}), pick({255u, 6u}), pick(0u, 4)};
        auto factor = [] { return pick(VK_BLEND_FACTOR_ONE, 15); };
        blend = {pick(0u, 2), factor(), factor(), pick(VK_BLEND_OP_ADD, 5), factor(), factor(), pick(VK_BLEND_OP_ADD, 5), pick({15u, 15u, 11u}) * options["shaded"]};
    }
    VkDynamicState kinds[] = {VK_DYNAMIC_STATE_VIEWPORT, VK_DYNAMIC_STATE_SCISSOR};
    VkPipelineDynamicStateCreateInfo dynamic = {VK_STRUCTURE_TYPE_PIPELINE_DYNAMIC_STATE_CREATE_INFO, nullptr, 0, 2, kinds};
    VkPipelineRenderingCreateInfo formats = {VK_STRUCTURE_TYPE_PIPELINE_RENDERING_CREATE_INFO, nullptr, 0, 1, &RGBA};
    VkGraphicsPipelineCreateInfo info = {VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO, pass ? nullptr : &formats, 0, is_first ? 1 + options["shaded"] : 2, stages, &input, &assembly, nullptr,
                                         &viewports, &raster, &samples, &tests, &blending, &dynamic, layout, pass, pass && !is_first};
    VkPipeline pipeline;
    CHECK(vkCreateGraphicsPipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    return pipeline;
}

void fill_buffer() {
    memcpy(at<Vertex>(VERTICES), TRIANGLES, sizeof TRIANGLES);
    for (int i = 0; i < 9; i++) at<uint16_t>(INDICES)[i] = i;
    for (int i = 0; options["seed"] && i < 10; i++) {
        // Unless they are to be inside, some vertices lie outside the view, and before the near plane or behind the far one.
        float w = 0.5f + 2 * fraction(), reach = options["inside"] ? 0.3f * w : w;
        at<Vertex>(VERTICES)[i] = {{(3 * fraction() - 1.5f) * reach, (3 * fraction() - 1.5f) * reach, 0.5f * w + (1.4f * fraction() - 0.7f) * reach, w},
                                   {uint8_t(generator()), uint8_t(generator()), uint8_t(generator()), uint8_t(generator())}, {3 * fraction() - 1, 3 * fraction() - 1}};
    }
    *at<VkDrawIndexedIndirectCommand>(INDIRECT) = {3 * options["triangles"], pick({1u, 2u}), 0, pick(0, 2), pick(0u, 2)};
    for (int i = 0; i < 4; i++) at<float>(UNIFORMS)[i] = 1;
    memset(at<char>(STORAGE), 0, TEXELS - STORAGE);
    for (uint32_t i = 0; i < BYTES - TEXELS; i++) at<uint8_t>(TEXELS)[i] = 128 + 100 * sin(i / 4 * 0.4 + i % 4);
}

struct Scene {
    VkFormat format = pick({RGBA, VK_FORMAT_B8G8R8A8_SRGB, VK_FORMAT_R16G16B16A16_SFLOAT, VK_FORMAT_R32G32B32A32_SFLOAT, VK_FORMAT_A2B10G10R10_UNORM_PACK32});
    VkExtent3D extent = {options["width"], options["height"], 1};
    VkImageUsageFlags usage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_INPUT_ATTACHMENT_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT;
    Image colour{format, usage, extent, VK_IMAGE_VIEW_TYPE_2D, 1, 1, options["samples"]}, second{RGBA, usage, extent};
    Image depth{DEPTH, VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT, extent, VK_IMAGE_VIEW_TYPE_2D, 1, 1, options["samples"]};
    VkRenderPass pass = make_pass(format);
    VkFramebuffer framebuffer;
    std::vector<VkPipeline> pipelines;

    Scene(const std::vector<VkShaderModule> &modules, const Bindings &bindings) {
        VkImageView views[] = {colour.view, depth.view, second.view};
        VkFramebufferCreateInfo info = {VK_STRUCTURE_TYPE_FRAMEBUFFER_CREATE_INFO, nullptr, 0, pass, 2 + options["subpass"], views, extent.width, extent.height, 1};
        CHECK(vkCreateFramebuffer(device, &info, nullptr, &framebuffer));
        for (size_t i = 0; i < modules.size(); i += 2) pipelines.push_back(make_pipeline(&modules[i], bindings.layout, i && !options["subpass"] ? VK_NULL_HANDLE : pass, i == 0));
        VkDebugUtilsObjectNameInfoEXT name = {VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT, nullptr, VK_OBJECT_TYPE_IMAGE, (uint64_t)colour.handle, "scene <colour>"};
        CHECK(((PFN_vkSetDebugUtilsObjectNameEXT)vkGetInstanceProcAddr(instance, "vkSetDebugUtilsObjectNameEXT"))(device, &name));
        bind(bindings, 7, options["samples"] == 1 ? colour : second, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL, false);
        bind(bindings, 8, options["samples"] == 1 ? colour : second, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL, false);
    }

    void prepare(VkCommandBuffer commands, const Bindings &bindings, int pipeline, bool is_flipped) {
        float width = extent.width, height = extent.height;
        VkViewport viewport = is_flipped ? VkViewport{4, height, width - 4, -height, 0.75f, 0.25f} : VkViewport{0, 0, width, height, 0, 1};
        VkRect2D scissor = {{0, is_flipped * 3}, {extent.width, extent.height - is_flipped * 8}};
        VkBufferDeviceAddressInfo info = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer.handle};
        VkDeviceAddress address = vkGetBufferDeviceAddress(device, &info) + UNIFORMS;
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, pipelines[pipeline]);
        vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, bindings.layout, 0, 1, &bindings.set, 0, nullptr);
        vkCmdPushConstants(commands, bindings.layout, VK_SHADER_STAGE_ALL, 0, sizeof address, &address);
        vkCmdSetViewport(commands, 0, 1, &viewport);
        vkCmdSetScissor(commands, 0, 1, &scissor);
    }

    // The draws are in a secondary command buffer.
    void record_first_pass(VkCommandBuffer commands, VkCommandBuffer inner, const Bindings &bindings) {
        VkCommandBufferInheritanceInfo inherited = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO, nullptr, pass};
        VkCommandBufferBeginInfo inner_info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr, VK_COMMAND_BUFFER_USAGE_RENDER_PASS_CONTINUE_BIT, &inherited};
        CHECK(vkBeginCommandBuffer(inner, &inner_info));
        prepare(inner, bindings, 0, pick(false, 2));
        VkBuffer buffers[] = {buffer.handle, buffer.handle};
        VkDeviceSize offsets[] = {VERTICES, VERTICES};
        vkCmdBindVertexBuffers(inner, 0, 2, buffers, offsets);
        vkCmdBindIndexBuffer(inner, buffer.handle, INDICES, VK_INDEX_TYPE_UINT16);
        for (uint32_t i = 0; i < options["draws"]; i++) {
            int kind = pick(0, 3);
            if (kind == 0) vkCmdDrawIndexed(inner, 3 * options["triangles"], 1, 0, 0, 0); // @draw
            if (kind == 1) vkCmdDrawIndexedIndirect(inner, buffer.handle, INDIRECT, 1, 0);
            if (kind == 2) vkCmdDraw(inner, 9, 2, 1, 3);
        }
        CHECK(vkEndCommandBuffer(inner));
        VkClearValue values[3] = {{{{0, 0, 0, 1}}}};
        values[1].depthStencil = {pick({1.0f, 0.6f}), pick({0u, 1u, 255u})};
        VkRenderPassBeginInfo info = {VK_STRUCTURE_TYPE_RENDER_PASS_BEGIN_INFO, nullptr, pass, framebuffer, {{}, {extent.width, extent.height}}, 3, values};
        VkDebugUtilsLabelEXT label = {VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT, nullptr, "triangles"};
        ((PFN_vkCmdBeginDebugUtilsLabelEXT)vkGetInstanceProcAddr(instance, "vkCmdBeginDebugUtilsLabelEXT"))(commands, &label);
        vkCmdBeginRenderPass(commands, &info, VK_SUBPASS_CONTENTS_SECONDARY_COMMAND_BUFFERS);
        vkCmdExecuteCommands(commands, 1, &inner);
        if (options["subpass"]) {
            vkCmdNextSubpass(commands, VK_SUBPASS_CONTENTS_INLINE);
            prepare(commands, bindings, 1, false);
            vkCmdDraw(commands, 3, 1, 0, 0);
            VkClearAttachment grey = {VK_IMAGE_ASPECT_COLOR_BIT, 0, {{{0.5f, 0.5f, 0.5f, 1}}}};
            VkClearRect corner = {{{2, 3}, {9, 7}}, 0, 1};
            vkCmdClearAttachments(commands, 1, &grey, 1, &corner);
        }
        vkCmdEndRenderPass(commands);
        ((PFN_vkCmdEndDebugUtilsLabelEXT)vkGetInstanceProcAddr(instance, "vkCmdEndDebugUtilsLabelEXT"))(commands);
        barrier(commands);
    }

    void record_second_pass(VkCommandBuffer commands, const Bindings &bindings) {
        second.change(commands, VK_IMAGE_LAYOUT_UNDEFINED, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL);
        VkRenderingAttachmentInfo target = {VK_STRUCTURE_TYPE_RENDERING_ATTACHMENT_INFO, nullptr, second.view, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL};
        target.loadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE;
        VkRenderingInfo info = {VK_STRUCTURE_TYPE_RENDERING_INFO, nullptr, 0, {{}, {extent.width, extent.height}}, 1, 0, 1, &target};
        vkCmdBeginRendering(commands, &info);
        prepare(commands, bindings, 1, false);
        vkCmdDraw(commands, 3, 1, 0, 0);
        vkCmdEndRendering(commands);
        second.change(commands, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL);
    }

    void record_readback(VkCommandBuffer commands) {
        const Image &last = pipelines.size() > 1 ? second : colour;
        last.change(commands, VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL);
        VkBufferImageCopy region = {BYTES - 16, 0, 0, {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, {20, 30}, {1, 1, 1}};
        if (options["samples"] == 1) vkCmdCopyImageToBuffer(commands, last.handle, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, buffer.handle, 1, &region);
        barrier(commands);
    }
};

int main(int argc, char **argv) {
    open_device();
    std::vector<VkShaderModule> modules;
    for (std::string argument : std::vector<std::string>(argv + 1, argv + argc)) {
        size_t equals = argument.find('=');
        if (equals == argument.npos) modules.push_back(load_shader(argument));
        else options.at(argument.substr(0, equals)) = stoi(argument.substr(equals + 1));
    }
    buffer = make_buffer(BYTES, VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                VK_BUFFER_USAGE_INDEX_BUFFER_BIT | VK_BUFFER_USAGE_VERTEX_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT);
    Bindings bindings(KINDS, 8);
    VkDescriptorBufferInfo parts[] = {{buffer.handle, UNIFORMS, 16}, {buffer.handle, STORAGE, 256}};
    for (uint32_t i = 0; i < 2; i++) {
        VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, bindings.set, i, 0, 1, KINDS[i], nullptr, parts + i};
        vkUpdateDescriptorSets(device, 1, &write, 0, nullptr);
    }
    VkCommandPool pool = make_command_pool();
    VkCommandBuffer commands = make_commands(pool), inner = make_commands(pool, VK_COMMAND_BUFFER_LEVEL_SECONDARY);
    Scene *scene = nullptr;
    auto start = std::chrono::steady_clock::now();
    for (uint32_t frame = 0; frame < options["frames"]; frame++) {
        // The driver compiles the shaders in the first frame.
        if (frame == 1) start = std::chrono::steady_clock::now();
        generator.seed(options["seed"] + frame);
        begin(commands);
        if (!scene || options["seed"]) {
            fill_buffer();
            bind_textures(bindings, commands);
            scene = new Scene(modules, bindings);
        }
        scene->record_first_pass(commands, inner, bindings);
        if (modules.size() > 2 && !options["subpass"]) scene->record_second_pass(commands, bindings);
        scene->record_readback(commands);
        submit_and_wait(commands);
    }
    uint8_t *pixel = at<uint8_t>(BYTES - 16);
    printf("pixel: %d %d %d %d\n", pixel[0], pixel[1], pixel[2], pixel[3]);
    if (options["frames"] > 1) printf("seconds: %f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

find_package(nlohmann_json REQUIRED)

find_package(Protobuf REQUIRED)
set(stem "${PROJECT_BINARY_DIR}/generated/engine/report/events.pb")
add_custom_command(OUTPUT "${stem}.cc" "${stem}.h" DEPENDS events.proto
                   COMMAND protobuf::protoc "--proto_path=${PROJECT_SOURCE_DIR}"
                           "--cpp_out=${PROJECT_BINARY_DIR}/generated" "${CMAKE_CURRENT_SOURCE_DIR}/events.proto")
add_library(numagrad_events_proto STATIC "${stem}.cc")
target_link_libraries(numagrad_events_proto PUBLIC numagrad_proto)

numagrad_library(report
  SOURCES console.cc event_file.cc metrics_file.cc outputs_text.cc progress.cc record_file.cc run_report.cc
          run_summary.cc training_log.cc
  PUBLIC numagrad_engine
  PRIVATE numagrad_events_proto nlohmann_json::nlohmann_json)

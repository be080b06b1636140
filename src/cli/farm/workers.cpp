#include <algorithm>

#include "cli/farm/commands.h"
#include "cli/table.h"

namespace ingot::cli {

Command workers_command() {
  struct Options {
    farm::RouterAddress router;
    farm::Tags tags;
    bool detailed = false;
  };
  const auto options = std::make_shared<Options>();
  const Arguments own{
      tag_argument("-t,--tag", options->tags, "Only those with this tag; repeatable"),
      {"--detailed", "", &options->detailed, "Add each one's id, user, host and version"},
  };
  const auto run = [options](Console& console) {
    std::vector<Table::Column> columns;
    for (const char* title : {"specs", "device", "state", "tags", "id", "user", "host", "version", "only for"}) {
      columns.push_back({title, Align::left});
    }
    Table table(columns);
    const farm::Json answer = farm::Client(options->router, console).call("GET", "/v1/workers");
    for (const farm::Json& worker : answer.at("workers")) {
      if (!std::ranges::includes(farm::tags_field(worker, "tags"), options->tags)) continue;
      std::vector<std::string> cells{join(farm::texts_field(worker, "specs"), " "), worker.at("device"),
                                     farm::flag_field(worker, "busy") ? "busy" : "idle",
                                     describe_tags(worker.at("tags"))};
      for (const char* name : {"id", "user", "host", "version"}) {
        cells.push_back(options->detailed ? farm::text_field(worker, name) : "");
      }
      cells.push_back(farm::flag_field(worker, "shared") ? "" : farm::text_field(worker, "user"));
      table.add(cells);
    }
    const std::string text = table.render();
    console.print(text.empty() ? "no live workers\n" : text);
    return 0;
  };
  return {.name = "workers",
          .example = "ingot workers -t routing=lab --detailed",
          .arguments = concatenate({own, router_arguments(options->router)}),
          .run = run};
}

}  // namespace ingot::cli

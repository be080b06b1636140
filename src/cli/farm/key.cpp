#include <algorithm>

#include "cli/farm/commands.h"
#include "cli/table.h"
#include "farm/digest.h"
#include "farm/protocol.h"

namespace ingot::cli {
namespace {

using farm::Json;

// Empty for a key that can't be a worker's.
std::string whom_it_serves(const Json& key) {
  if (farm::flag_field(key, "shared")) return "every user";
  const bool is_workers = std::ranges::count(farm::texts_field(key, "scopes"), farm::scope::kWorker) > 0;
  return is_workers ? "only " + farm::text_field(key, "user") : "";
}

Command list_keys(const std::shared_ptr<farm::RouterAddress>& router) {
  const auto run = [router](Console& console) {
    constexpr Align kLeft = Align::left;
    Table table({{"id", kLeft},
                 {"user", kLeft},
                 {"scopes", kLeft},
                 {"created, UTC", kLeft},
                 {"expires, UTC", kLeft},
                 {"its workers serve", kLeft}});
    const Json answer = farm::Client(*router, console).call("GET", "/v1/keys");
    for (const Json& key : answer.at("keys")) {
      table.add({key.at("id"), key.at("user"), join(farm::texts_field(key, "scopes"), " "),
                 describe_time(key.at("created")), describe_time(key.at("expires")), whom_it_serves(key)});
    }
    console.print(table.render());
    return 0;
  };
  return {.name = "list",
          .summary = "List your valid keys, or with the scope admin everyone's",
          .example = "ingot key list",
          .arguments = router_arguments(*router),
          .run = run};
}

Command revoke_key(const std::shared_ptr<farm::RouterAddress>& router) {
  const auto id = std::make_shared<std::string>();
  const auto run = [router, id](Console& console) {
    if (!farm::is_hex(*id, farm::kIdDigits)) throw UsageError("ID must be a key's id, as `ingot key list` shows it");
    const Json answer = farm::Client(*router, console).call("DELETE", "/v1/keys/" + *id);
    for (const std::string revoked : answer.at("revoked")) console.print(strformat("revoked {}\n", revoked));
    if (answer.at("revoked").empty()) console.note("it had been revoked already");
    return 0;
  };
  return {.name = "revoke",
          .summary = "Revoke a key and all that were made with it, and cancel their waiting tasks",
          .example = "ingot key revoke 5d41402abc4b2a76",
          .arguments = concatenate({{{"ID", "", id.get(), "As the list shows it", true}}, router_arguments(*router)}),
          .run = run};
}

}  // namespace

Command key_command() {
  struct Options {
    std::string audience{farm::kAudience};
    std::vector<std::string> scopes;
    std::string user;
    std::chrono::milliseconds lifetime{0};
  };
  const auto options = std::make_shared<Options>();
  const auto router = std::make_shared<farm::RouterAddress>();
  const Arguments own{
      {"--audience", "NAME", &options->audience, "There is only the one"},
      {"--scope", "SCOPE", Repeated{[options](const std::string& scope) { options->scopes.push_back(scope); }},
       "embedded-register, tasks, plugins, keys, metrics or admin; repeatable [embedded-register, for a worker]"},
      {"--user", "NAME", &options->user, "Whose it is [yours]"},
      duration_argument("--expires", options->lifetime, "Such as 12h or 90d [when the key that makes it does]"),
  };
  const auto run = [options, router](Console& console) {
    const Json wanted{{"audience", options->audience},
                      {"scopes", options->scopes},
                      {"user", options->user},
                      {"expires_in", std::chrono::ceil<std::chrono::seconds>(options->lifetime).count()}};
    const Json made = farm::Client(*router, console).call("POST", "/v1/keys", wanted);
    console.print(made.at("key").get<std::string>() + "\n");
    if (!options->user.empty() && farm::flag_field(made, "shared")) {
      console.note(strformat(
          "a worker with this key serves every user and sees their models. For one that serves only {}, give the "
          "scopes {} and {}",
          options->user, farm::scope::kWorker, farm::scope::kTasks));
    }
    return 0;
  };
  return {.name = "key",
          .example = "ingot key --scope tasks --user ci --expires 90d > ci.key",
          .arguments = concatenate({own, router_arguments(*router)}),
          .run = run,
          .subcommands = {list_keys(router), revoke_key(router)}};
}

}  // namespace ingot::cli

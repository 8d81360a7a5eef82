#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "engine/cli/command.h"

namespace numagrad {
namespace {

// Flags with choices complete to them, and other values to file names.
class CompletionCommand final : public Command {
 public:
  std::vector<Flag> Flags() override { return {}; }

  void Run(Notices& /*notices*/) override {
    std::vector<std::string_view> commands;
    std::string choice_cases, flag_cases;
    for (const CommandType& type : CommandTypes()) {
      commands.push_back(type.name);
      const std::unique_ptr<Command> command = type.make();
      std::string names = "--help";
      for (const Flag& flag : command->Flags()) {
        if (flag.name.starts_with("--")) names += " " + flag.name;
        if (flag.choices.empty()) continue;
        choice_cases += fmt::format("    \"{} {} \"*) words='{}' ;;\n", type.name, flag.name,
                                    fmt::join(flag.choices, " "));
      }
      flag_cases += fmt::format("    \"{} \"*\" -\"*) words='{}' ;;\n", type.name, names);
    }
    std::cout << fmt::format(R"(# Bash completion for numagrad.
_numagrad() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} words=
  case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD - 1]}} $current" in
{}{}  esac
  if ((COMP_CWORD == 1)); then words='{} --help --version'; fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _numagrad numagrad
)",
                             choice_cases, flag_cases, fmt::join(commands, " "));
  }
};

}  // namespace

std::unique_ptr<Command> MakeCompletionCommand() { return std::make_unique<CompletionCommand>(); }

}  // namespace numagrad

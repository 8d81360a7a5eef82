#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "solver/numa/teams.h"

namespace numagrad {

// The kernel's answer for one kind of a domain's threads or memory.
struct Finding {
  int domain;
  std::string subject;  // "workers", "activations".
  std::string unit;     // "thread" or "page".
  size_t count;
  size_t astray;  // Threads that may run outside the domain, or pages on another node.
};

// The workers and helper threads of each domain. Assumes that `teams` is the only one in the process.
std::vector<Finding> AuditThreads(const Teams& teams);

// `pages_by_node` is from LocatePages.
Finding AuditPages(const Teams& teams, int domain, std::string subject,
                   const std::map<int, size_t>& pages_by_node);

}  // namespace numagrad

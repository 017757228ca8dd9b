// The headers that most sources include. Only an edit in proto/ recompiles them.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "proto/control.pb.h"
#include "proto/handshake.pb.h"
#include "proto/records.pb.h"

#include "bench/store/workloads.h"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "common/wire/c10d.h"

namespace sdrv::bench {
namespace {

using c10d::Op;
using c10d::Writer;

constexpr std::string_view kReady{&c10d::kReady, 1};
constexpr std::size_t kSmallValueBytes = 64;

/// A rank's key and value, as the requests that concern them.
struct Record {
  Record(std::size_t rank, std::size_t value_bytes)
      : key(fmt::format("/default_pg/0//cpu//0/{}", rank)) {
    std::string bytes;
    while (bytes.size() < value_bytes) bytes += fmt::format("{}:{} ", rank, bytes.size());
    bytes.resize(value_bytes);
    c10d::AppendString(value, bytes);
    set = Writer(Op::kSet).String(key).String(bytes).bytes;
    wait = Writer(Op::kWait).Number(1).String(key).bytes;
    get = Writer(Op::kGet).String(key).bytes;
  }

  /// The two round trips of TCPStore::get, at even and odd steps.
  RoundTrip Read(std::size_t step) const {
    return step % 2 == 0 ? RoundTrip{wait, kReady} : RoundTrip{get, value};
  }
  /// SET has no reply, so it travels with the next request.
  void SetBefore(std::string_view request) { set += request; }
  RoundTrip Publish() const { return {set, kReady}; }

  std::string key, value, set, wait, get;
};

std::vector<Record> MakeRecords(std::size_t count, std::size_t value_bytes) {
  std::vector<Record> records;
  records.reserve(count);
  for (std::size_t rank = 0; rank < count; ++rank) records.emplace_back(rank, value_bytes);
  return records;
}

Workload Small(std::size_t clients, std::size_t steps) {
  auto records = MakeRecords(clients, kSmallValueBytes);
  for (Record& record : records) record.SetBefore(record.wait);
  return {clients, steps, [records](std::size_t client, std::size_t step) {
            return step % 2 == 0 ? records[client].Publish() : records[client].Read(step);
          }};
}

Workload Crowd() {
  auto records = MakeRecords(16'000, kSmallValueBytes);
  const std::string meet = Writer(Op::kBarrier).String("/meet").Number(std::ssize(records)).bytes;
  for (Record& record : records) record.SetBefore(meet);
  return {records.size(), 3, [records](std::size_t client, std::size_t step) {
            const Record& neighbour = records[(client + 1) % records.size()];
            return step == 0 ? records[client].Publish() : neighbour.Read(step - 1);
          }};
}

Workload Gloo() {
  constexpr std::size_t kRanks = 400;
  auto records = MakeRecords(kRanks, 154 + (8 * kRanks));  // The size of gloo's address.
  for (Record& record : records) record.SetBefore(records[0].wait);
  return {kRanks, 2 * kRanks, [records](std::size_t client, std::size_t step) {
            return step == 0 ? records[client].Publish() : records[step / 2].Read(step);
          }};
}

Workload Gather() {
  auto records = MakeRecords(2000, kSmallValueBytes);
  std::string keys;
  std::string values;
  AppendNumber(keys, std::ssize(records));
  for (const Record& record : records) {
    c10d::AppendString(keys, record.key);
    values += record.value;
  }
  for (Record& record : records) record.SetBefore(Writer(Op::kWait).bytes + keys);
  const std::string get_all = Writer(Op::kMultiGet).bytes + keys;
  return {records.size(), 2, [records, get_all, values](std::size_t client, std::size_t step) {
            return step == 0 ? records[client].Publish() : RoundTrip{get_all, values};
          }};
}

Workload Broadcast() {
  constexpr std::size_t kRanks = 1000;
  Record record(0, 1U << 20U);
  record.SetBefore(record.wait);
  // The last client publishes, so that all read at once.
  return {kRanks, 2, [record](std::size_t client, std::size_t step) {
            return step == 0 && client == kRanks - 1 ? record.Publish() : record.Read(step);
          }};
}

}  // namespace

std::optional<Workload> FindWorkload(std::string_view name) {
  if (name == "small") return Small(64, 2000);
  if (name == "lone") return Small(1, 20'000);
  if (name == "crowd") return Crowd();
  if (name == "gloo") return Gloo();
  if (name == "gather") return Gather();
  if (name == "broadcast") return Broadcast();
  return std::nullopt;
}

}  // namespace sdrv::bench

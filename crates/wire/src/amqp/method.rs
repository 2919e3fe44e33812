//! Each method's class and id, as the four bytes that start its frame.

const fn id(class: u32, method: u32) -> u32 {
    class << 16 | method
}

pub const CONNECTION_START: u32 = id(10, 10);
pub const CONNECTION_START_OK: u32 = id(10, 11);
pub const CONNECTION_TUNE: u32 = id(10, 30);
pub const CONNECTION_TUNE_OK: u32 = id(10, 31);
pub const CONNECTION_OPEN: u32 = id(10, 40);
pub const CONNECTION_OPEN_OK: u32 = id(10, 41);
pub const CONNECTION_CLOSE: u32 = id(10, 50);
pub const CONNECTION_CLOSE_OK: u32 = id(10, 51);
pub const CONNECTION_BLOCKED: u32 = id(10, 60);
pub const CONNECTION_UNBLOCKED: u32 = id(10, 61);
pub const CONNECTION_UPDATE_SECRET: u32 = id(10, 70);
pub const CONNECTION_UPDATE_SECRET_OK: u32 = id(10, 71);

pub const CHANNEL_OPEN: u32 = id(20, 10);
pub const CHANNEL_OPEN_OK: u32 = id(20, 11);
pub const CHANNEL_FLOW: u32 = id(20, 20);
pub const CHANNEL_FLOW_OK: u32 = id(20, 21);
pub const CHANNEL_CLOSE: u32 = id(20, 40);
pub const CHANNEL_CLOSE_OK: u32 = id(20, 41);

pub const ACCESS_REQUEST: u32 = id(30, 10);
pub const ACCESS_REQUEST_OK: u32 = id(30, 11);

pub const EXCHANGE_DECLARE: u32 = id(40, 10);
pub const EXCHANGE_DECLARE_OK: u32 = id(40, 11);
pub const EXCHANGE_DELETE: u32 = id(40, 20);
pub const EXCHANGE_DELETE_OK: u32 = id(40, 21);
pub const EXCHANGE_BIND: u32 = id(40, 30);
pub const EXCHANGE_BIND_OK: u32 = id(40, 31);
pub const EXCHANGE_UNBIND: u32 = id(40, 40);
pub const EXCHANGE_UNBIND_OK: u32 = id(40, 51);

pub const QUEUE_DECLARE: u32 = id(50, 10);
pub const QUEUE_DECLARE_OK: u32 = id(50, 11);
pub const QUEUE_BIND: u32 = id(50, 20);
pub const QUEUE_BIND_OK: u32 = id(50, 21);
pub const QUEUE_PURGE: u32 = id(50, 30);
pub const QUEUE_PURGE_OK: u32 = id(50, 31);
pub const QUEUE_DELETE: u32 = id(50, 40);
pub const QUEUE_DELETE_OK: u32 = id(50, 41);
pub const QUEUE_UNBIND: u32 = id(50, 50);
pub const QUEUE_UNBIND_OK: u32 = id(50, 51);

pub const BASIC_QOS: u32 = id(60, 10);
pub const BASIC_QOS_OK: u32 = id(60, 11);
pub const BASIC_CONSUME: u32 = id(60, 20);
pub const BASIC_CONSUME_OK: u32 = id(60, 21);
pub const BASIC_CANCEL: u32 = id(60, 30);
pub const BASIC_CANCEL_OK: u32 = id(60, 31);
pub const BASIC_PUBLISH: u32 = id(60, 40);
pub const BASIC_RETURN: u32 = id(60, 50);
pub const BASIC_DELIVER: u32 = id(60, 60);
pub const BASIC_GET: u32 = id(60, 70);
pub const BASIC_GET_OK: u32 = id(60, 71);
pub const BASIC_GET_EMPTY: u32 = id(60, 72);
pub const BASIC_ACK: u32 = id(60, 80);
pub const BASIC_REJECT: u32 = id(60, 90);
pub const BASIC_RECOVER_ASYNC: u32 = id(60, 100);
pub const BASIC_RECOVER: u32 = id(60, 110);
pub const BASIC_RECOVER_OK: u32 = id(60, 111);
pub const BASIC_NACK: u32 = id(60, 120);

pub const CONFIRM_SELECT: u32 = id(85, 10);
pub const CONFIRM_SELECT_OK: u32 = id(85, 11);

pub const TX_SELECT: u32 = id(90, 10);
pub const TX_SELECT_OK: u32 = id(90, 11);
pub const TX_COMMIT: u32 = id(90, 20);
pub const TX_COMMIT_OK: u32 = id(90, 21);
pub const TX_ROLLBACK: u32 = id(90, 30);
pub const TX_ROLLBACK_OK: u32 = id(90, 31);

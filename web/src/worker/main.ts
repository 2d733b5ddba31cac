// The entry of every worker in a browser.

import { awaitRole } from './roles.js';

awaitRole();
